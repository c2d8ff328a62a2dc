"""The one wait for the GPU, and the one check for a CUDA graph capture."""
