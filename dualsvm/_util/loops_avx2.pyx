"""The same loops, which setup.py compiles under this name for processors with AVX2 and FMA."""

include "loops.pyx"
