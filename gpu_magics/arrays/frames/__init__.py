"""Arrays as NumPy arrays and DataFrames on the host."""
