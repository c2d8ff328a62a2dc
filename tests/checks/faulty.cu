// A user's library that checks no status.
#include <cuda_runtime.h>

__global__ void fill(float* data, long long offset) {
    data[offset + threadIdx.x] = 1.0f;
}

static float* scratch() {
    static float* data = nullptr;
    if (!data) cudaMalloc(&data, 1024 * sizeof(float));
    return data;
}

static const size_t absurd = size_t(1) << 50;

extern "C" void launch(int threads) { fill<<<1, threads>>>(scratch(), 0); }

extern "C" void write_at(long long offset) { fill<<<1, 32>>>(scratch(), offset); }

extern "C" void allocate_too_much() {
    void* data;
    cudaMalloc(&data, absurd);
}

extern "C" void copy_from_nowhere() { cudaMemcpy(scratch(), nullptr, 16, cudaMemcpyHostToDevice); }

// What healthy libraries do.

extern "C" void allocate_with_retry() {
    void* data;
    if (cudaMalloc(&data, absurd) != cudaSuccess) cudaMalloc(&data, 1024);
    cudaFree(data);
}

__global__ void linger() {
    for (long long start = clock64(); clock64() - start < 4000000;) {}
}

extern "C" int poll_until_done() {
    int polls = 0;
    linger<<<1, 1>>>();
    while (cudaStreamQuery(0) == cudaErrorNotReady) ++polls;
    return polls;
}
