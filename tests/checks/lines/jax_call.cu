// A custom call for JAX that writes one value at any offset from its result.
#include <cuda_runtime.h>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

__global__ void poke(const long long offset, float* data) { data[offset] = 1; }

static ffi::Error launch(cudaStream_t stream, int64_t offset, ffi::ResultBuffer<ffi::F32> result) {
    poke<<<1, 1, 0, stream>>>(offset, result->typed_data());
    return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    Poke,
    launch,
    ffi::Ffi::Bind().Ctx<ffi::PlatformStream<cudaStream_t>>().Attr<int64_t>("offset").Ret<ffi::Buffer<ffi::F32>>()
);
