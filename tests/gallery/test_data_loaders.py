from tests.gallery.under_every_magic import UnderEveryMagic


class TestDataLoaders(UnderEveryMagic):
    names = ("llama_trainer", "resnet")
