from tests.gallery.under_every_magic import UnderEveryMagic


class TestCudaLibraries(UnderEveryMagic):
    names = ("conjugate_gradient", "thrust_sort")
