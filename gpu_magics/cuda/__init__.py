"""One gateway each for NVML, the driver, NVRTC and CUPTI, and tables of CUDA's statuses and types."""
