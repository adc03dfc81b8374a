"""From a program to a certified, canonical answer: dispatch, presolve, working sets and refinement."""
