"""RMM, where it is installed, and a stand-in for cuDF: neither is among the tests' requirements."""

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


def test_cudf_frames_lead_to_their_buffers_and_keep_their_integers():
    run_python("""
        import sys, types
        import pandas as pd
        from gpu_magics import libraries, to_frame
        from gpu_magics.memory.report.holdings import holdings_of
        from gpu_magics.variables.search import find_arrays
        from tests.stand_in.library import Array, ArrayLibrary

        def kind(name, module="cudf.core", **members):
            return type(name, (types.SimpleNamespace,), {"__module__": module, **members})

        # As in cuDF: frame, accessor, dict, column, pylibcudf's column, a view, and the owner of the memory.
        def column(values, *owners):
            views = [kind("gpumemoryview", "pylibcudf.gpumemoryview")(obj=owner) for owner in owners]
            return Series(
                plc_column=kind("Column", "pylibcudf.column")(_data=views),
                dtype=pd.Series([0]).dtype, null_count=values.count(None), shape=(len(values),),
                to_pandas=lambda nullable: pd.Series(values, dtype="Int64" if nullable else None),
            )

        Series = kind("Series")
        cudf = sys.modules["cudf"] = types.ModuleType("cudf")
        vars(cudf).update(Series=Series, Index=kind("Index"), MultiIndex=kind("MultiIndex"))
        cudf.DataFrame = kind("DataFrame", __getitem__=lambda self, name: self._data._data[name])
        columns = {"id": column([2**53 + 1, None], Array(16), Array(64)), "n": column([1, 2], Array(32))}
        frame = cudf.DataFrame(
            _data=kind("ColumnAccessor")(_data=columns), shape=(2, 2), columns=list(columns),
            index=cudf.Index(to_pandas=lambda: pd.RangeIndex(2)),
        )
        real = libraries.imported
        libraries.imported = lambda: [*real(), ArrayLibrary(None, "CuPy")]

        found = holdings_of(find_arrays({"df": frame, "n": frame["n"]}), (), [0])
        rows = [(each.name, each.library, each.bytes, each.aliases) for each in found]
        assert rows == [("df", "cuDF", 64, ()), ("df", "cuDF", 32, ("n",)), ("df", "cuDF", 16, ())], rows
        assert to_frame(frame).to_dict("list") == {"id": [2**53 + 1, None], "n": [1, 2]}
    """)
