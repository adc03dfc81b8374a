"""Choosing and judging a model by rows that it was not fitted on: the search, and leave-one-out."""
