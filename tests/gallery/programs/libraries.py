"""Programs whose kernels come from NVIDIA's libraries: cuSPARSE through CuPy, and Thrust through ctypes."""

import getpass
import hashlib
import subprocess
import tempfile
from pathlib import Path

from tests.gallery.programs.program import Program, source

THRUST_SOURCE = Path(__file__).with_name("distinct.cu")


def conjugate_gradient(side=1024):
    """Solve a damped Poisson problem on a square. It takes about 100 iterations, each with a sync."""
    setup = """
        import cupy as cp
        import cupyx.scipy.sparse
        import numpy as np
        import scipy.sparse
        from cupyx.scipy.sparse.linalg import cg

        offsets = [-side, -1, 0, 1, side]
        host_matrix = scipy.sparse.diags([-1, -1, 4.02, -1, -1], offsets, shape=(side**2,) * 2, format="csr")
        host_load = np.random.default_rng(0).standard_normal(side**2)
        matrix, load = cupyx.scipy.sparse.csr_matrix(host_matrix), cp.asarray(host_load)
    """
    cell = """
        solution, status = cg(matrix, load, maxiter=1000)
        print("converged" if status == 0 else "did not converge")
    """
    return Program(
        name="conjugate_gradient",
        library="cupy",
        setup=source(setup, side=side),
        cell=source(cell),
        result="[status, float(cp.linalg.norm(solution))]",
        reset="solution = status = None",
        array="solution",
        tolerance=1e-9,
        correct="np.linalg.norm(host_matrix @ solution.get() - host_load) < 1e-4 * np.linalg.norm(host_load)",
    )


def thrust_sort(count=2**26):
    """Sort keys and count the distinct ones in a C++ library, which gets scratch space from cudaMalloc."""
    setup = """
        import ctypes
        import cupy as cp
        import numpy as np
        from tests.gallery.programs.libraries import build_thrust_library

        library = ctypes.CDLL(build_thrust_library(cp.cuda.Device().compute_capability))
        library.count_distinct.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
        library.count_distinct.restype = ctypes.c_longlong
        library.peak_bytes.restype = ctypes.c_size_t
        host_keys = np.random.default_rng(0).integers(count // 8, size=count, dtype=np.int32)
        unsorted = cp.asarray(host_keys)
        keys = unsorted.copy()

        def on_the_host():
            counts = np.bincount(host_keys)
            return np.count_nonzero(counts), np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    """
    cell = """
        distinct = library.count_distinct(keys.data.ptr, keys.size)
        print(distinct, "distinct keys")
    """
    return Program(
        name="thrust_sort",
        library="cupy",
        setup=source(setup, count=count),
        cell=source(cell),
        result="[distinct, *keys[:: count // 16].tolist()]",
        reset="keys[:] = unsorted",
        array="keys",
        correct="all(map(np.array_equal, (distinct, keys.get()), on_the_host()))",
        unpooled_peak="library.peak_bytes()",
    )


def build_thrust_library(compute_capability):
    """Build the library for a GPU such as "90", unless it is in the temporary folder, and return its path."""
    folder = Path(tempfile.gettempdir()) / f"gpu_magics_gallery_{getpass.getuser()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    digest = hashlib.sha256(THRUST_SOURCE.read_bytes()).hexdigest()[:16]
    path = folder / f"distinct_{digest}_sm_{compute_capability}.so"
    if not path.exists():
        # Another process may be building it too, so it gets its name only when it is complete.
        with tempfile.TemporaryDirectory(dir=folder) as building:
            built = Path(building) / path.name
            options = ["-shared", "-Xcompiler=-fPIC", "-std=c++17", f"-arch=sm_{compute_capability}"]
            subprocess.run(["nvcc", *options, THRUST_SOURCE, "-o", built], check=True)
            built.replace(path)
    return str(path)
