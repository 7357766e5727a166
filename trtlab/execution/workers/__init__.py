"""Worker processes, here and on Dask, and shipping users' code to them."""
