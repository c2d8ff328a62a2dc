"""CUPTI, through ctypes: one trace of kernels, copies and API calls, shared by whoever asks."""
