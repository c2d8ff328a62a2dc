// Each block checks the guard bytes on both sides of one array, and restores those that changed.
// An array's row is (address, size, fill). Its result is the lowest and highest offset that changed.
extern "C" __global__ void gpu_magics_check_guards(const long long* rows, long long* results, long long width) {
    const long long* row = rows + 3 * blockIdx.x;
    long long* result = results + 2 * blockIdx.x;
    unsigned char* array = (unsigned char*)row[0];
    unsigned char fill = (unsigned char)row[2];
    for (long long i = threadIdx.x; i < 2 * width; i += blockDim.x) {
        long long offset = i < width ? i - width : row[1] + i - width;
        if (array[offset] != fill) {
            atomicMin(result, offset);
            atomicMax(result + 1, offset);
            array[offset] = fill;
        }
    }
}
