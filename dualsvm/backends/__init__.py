"""The solvers: one table of them, the CVXPY adapter, and the built-in ones. ``base.py`` says what a backend is."""
