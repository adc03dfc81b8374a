"""Run several backends on the same problems, judge their answers, and rank them."""
