"""Which libraries count as imported."""

from tests.support.child import run_python


def test_a_library_counts_from_the_end_of_its_import():
    run_python("""
        import sys
        from gpu_magics import libraries

        def names():
            return [library.name for library in libraries.imported()]

        assert names() == ["gpu_magics"] and "numpy" not in sys.modules
        import numpy

        numpy.__spec__._initializing = True
        assert names() == ["gpu_magics"]
        numpy.__spec__._initializing = False
        assert names() == names() == ["NumPy", "gpu_magics"]
    """)
