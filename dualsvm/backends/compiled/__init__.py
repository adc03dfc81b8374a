"""The loops of the built-in solvers. Only imported when the ``fast`` extra is there."""
