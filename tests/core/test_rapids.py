"""RMM and cuDF, which are tested where they are installed: neither is among the tests' requirements."""

from importlib.util import find_spec

import pytest

from tests.support.child import run_python

if find_spec("rmm"):

    @pytest.mark.gpu
    def test_an_rmm_pool_is_split_only_when_it_keeps_statistics():
        run_python("""
            import rmm, rmm.statistics
            import gpu_magics as gm
            from gpu_magics import libraries
            from gpu_magics.cuda.driver.contexts import contexts_in_use

            rmm.reinitialize(pool_allocator=True, initial_pool_size=2**26)
            library = libraries.library_of(rmm.DeviceBuffer)
            (pool,) = library.pools(contexts_in_use())
            assert (pool.in_use + pool.cached, pool.split_known) == (2**26, False), pool
            rmm.statistics.enable_statistics()
            buffer = rmm.DeviceBuffer.to_device(b"ab" * 2**19)
            (pool,) = library.pools(contexts_in_use())
            assert (pool.in_use, pool.cached, pool.split_known) == (2**20, 63 * 2**20, True), pool
            variables = gm.memory_report(namespace={"buffer": buffer}).variables
            assert variables[["name", "library", "bytes"]].values.tolist() == [["buffer", "RMM", 2**20]]
            assert gm.to_numpy(buffer).tobytes() == b"ab" * 2**19
        """)
