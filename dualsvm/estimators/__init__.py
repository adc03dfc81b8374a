"""The scikit-learn estimators. ``base.py`` is the place to start reading, and ``fitting.py`` has the route of a fit."""
