// A second translation unit with the header: the two must link, and share one recorder.
#include "gpu_magics.h"

void record_from_another_file() {
    const short value = 9;
    GPU_MAGICS_RECORD("another file", &value, 1);
}
