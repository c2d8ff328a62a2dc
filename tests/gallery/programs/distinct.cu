// Sorts keys with Thrust, and counts its own calls of cudaMalloc so that a test knows the true peak.
#include <thrust/execution_policy.h>
#include <thrust/sort.h>
#include <thrust/unique.h>

#include <algorithm>
#include <exception>
#include <new>

namespace {

size_t held = 0, peak = 0;

struct CountingAllocator {
    using value_type = char;

    char* allocate(std::ptrdiff_t bytes) {
        char* pointer = nullptr;
        if (cudaMalloc(&pointer, bytes) != cudaSuccess) throw std::bad_alloc();
        held += bytes;
        peak = std::max(peak, held);
        return pointer;
    }

    void deallocate(char* pointer, size_t bytes) {
        cudaFree(pointer);
        held -= bytes;
    }
};

}  // namespace

// Sorts the keys in place. Returns how many are distinct, or -1 after an error.
extern "C" long long count_distinct(int* keys, size_t count) {
    CountingAllocator allocator;
    held = peak = 0;
    try {
        thrust::sort(thrust::cuda::par(allocator), keys, keys + count);
        return thrust::unique_count(thrust::cuda::par(allocator), keys, keys + count);
    } catch (const std::exception&) {
        return -1;
    }
}

// The most bytes that the last call of count_distinct held at one time.
extern "C" size_t peak_bytes() { return peak; }
