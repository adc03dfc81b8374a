"""Fits and predictions on data that stays on a Dask cluster.

``partitions.py`` holds the data on the workers, and ``fit.py`` validates it and builds the dual QPs. ``linear.py``
solves those with a linear kernel, and ``kernel.py`` the others.
"""
