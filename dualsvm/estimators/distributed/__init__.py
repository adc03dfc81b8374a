"""Fits on data that stays on a Dask cluster. Only ``cluster`` and ``parquet`` can be imported without Dask."""
