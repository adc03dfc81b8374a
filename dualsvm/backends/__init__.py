"""The solvers: one table, the CVXPY adapter, and the two built-in backends."""
