from tests.gallery.under_every_magic import UnderEveryMagic


class TestCompiled(UnderEveryMagic):
    names = ("compiled_default", "compiled_reduce_overhead")
