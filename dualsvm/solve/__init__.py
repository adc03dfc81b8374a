"""From a program to a certified, canonical answer: conditioning, dispatch, blocks and refinement."""
