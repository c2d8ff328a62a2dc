from tests.gallery.under_every_magic import UnderEveryMagic


class TestGraphAndFlax(UnderEveryMagic):
    names = ("cuda_graph", "flax_step")
