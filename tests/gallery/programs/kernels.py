"""Hand-written kernels. Each cell is one launch and waits for nothing, so a CUDA graph can capture it."""

from tests.gallery.programs.program import Program, source

STENCIL = """
extern "C" __global__ void stencil(const float* in, float* out, int n) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < 1 || y < 1 || x >= n - 1 || y >= n - 1) return;
    int i = y * n + x;
    out[i] = 0.2f * (in[i] + in[i - 1] + in[i + 1] + in[i - n] + in[i + n]);
}
"""

# Each block of 32 x 8 threads moves a tile of 32 x 32 values.
TRANSPOSES = """
extern "C" __global__ void transpose_naive(const float* in, float* out, int n) {
    int x = blockIdx.x * 32 + threadIdx.x;
    for (int row = threadIdx.y; row < 32; row += 8) {
        int y = blockIdx.y * 32 + row;
        out[x * n + y] = in[y * n + x];
    }
}

template <int PADDING>
__device__ void through_a_tile(const float* in, float* out, int n) {
    __shared__ float tile[32][32 + PADDING];
    int left = blockIdx.x * 32, top = blockIdx.y * 32;
    for (int row = threadIdx.y; row < 32; row += 8)
        tile[row][threadIdx.x] = in[(top + row) * n + left + threadIdx.x];
    __syncthreads();
    for (int row = threadIdx.y; row < 32; row += 8)
        out[(left + row) * n + top + threadIdx.x] = tile[threadIdx.x][row];
}

extern "C" __global__ void transpose_tiled(const float* in, float* out, int n) {
    through_a_tile<0>(in, out, n);
}

// The extra column puts the values of one column into different banks of shared memory.
extern "C" __global__ void transpose_padded(const float* in, float* out, int n) {
    through_a_tile<1>(in, out, n);
}
"""

SQUARE = """
    import cupy as cp
    import numpy as np

    kernel = cp.RawKernel(code, name, options=("-lineinfo",))
    values = cp.asarray(np.random.default_rng(0).random((size, size), dtype=np.float32))
    out = cp.zeros_like(values)
"""


def stencil(block=(128, 2), size=8192):
    """Average each inner value of a square with its four neighbours."""
    setup = """
        grid = (-(-size // block[0]), -(-size // block[1]))

        def on_the_host(a):
            return np.pad(0.2 * (a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[:-2, 1:-1] + a[2:, 1:-1]), 1)
    """
    return _one_launch(
        "stencil",
        source(SQUARE, setup, code=STENCIL, name="stencil", size=size, block=tuple(block)),
        correct="np.allclose(out.get(), on_the_host(values.get()))",
    )


def transpose(kind="padded", size=8192):
    """Transpose a square whose side is a multiple of 32. `kind` is "naive", "tiled" or "padded"."""
    if size % 32:
        raise ValueError(f"size must be a multiple of 32, not {size}")
    name, grid = f"transpose_{kind}", (size // 32, size // 32)
    return _one_launch(
        name,
        source(SQUARE, code=TRANSPOSES, name=name, size=size, grid=grid, block=(32, 8)),
        correct="np.array_equal(out.get(), values.get().T)",
    )


def _one_launch(name, setup, correct):
    return Program(
        name=name,
        library="cupy",
        setup=setup,
        cell="kernel(grid, block, (values, out, np.int32(size)))",
        result="out.sum(axis=1)[:: size // 16].tolist()",
        reset="out.fill(0)",
        array="out",
        correct=correct,
    )
