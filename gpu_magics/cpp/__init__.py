"""Working with a CUDA C++ library: vectors, pointers, records, C types and the header."""
