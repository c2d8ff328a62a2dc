from tests.gallery.under_every_magic import UnderEveryMagic


class TestLlama(UnderEveryMagic):
    names = ("llama_loop", "llama_generate")
