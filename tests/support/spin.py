"""A kernel that runs for a known time by the GPU's own clock. The benchmarks use it too."""

from functools import cache

SOURCE = r"""
extern "C" __global__ void spin(unsigned long long nanoseconds) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do {
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    } while (now - start < nanoseconds);
}
"""
LONGEST_SECONDS = 5


@cache
def spin_kernel():
    import cupy

    return cupy.RawKernel(SOURCE, "spin")


def spin(seconds):
    """Queue the kernel on CuPy's current stream."""
    assert 0 <= seconds <= LONGEST_SECONDS
    spin_kernel()((1,), (1,), (round(seconds * 1e9),))
