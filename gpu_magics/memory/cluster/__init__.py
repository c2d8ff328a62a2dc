"""The memory of a Dask cluster."""
