"""Fits and predictions on data that stays on a Dask cluster.

``partitions.py`` holds the data on the workers, ``fit.py`` validates it and builds the programs, and ``linear.py`` and
``kernel.py`` solve them.
"""
