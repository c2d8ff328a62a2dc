"""One gateway each for NVML, the driver and CUPTI; statuses and hardware tables."""
