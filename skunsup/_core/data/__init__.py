"""From a user's table to blocks of rows, in memory, on disk or on Dask."""
