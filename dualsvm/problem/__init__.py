"""The quadratic program: its kernel, its builders, its CVXPY form and its certificate."""
