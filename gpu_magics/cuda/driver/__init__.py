"""The CUDA driver, through cuda-bindings. Nothing here initialises CUDA or creates a context."""
