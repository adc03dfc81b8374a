"""Plumbing that every layer uses: array types, threads, memory checks, progress and speed thresholds."""

from .arrays import EPS, Floats, Ints, Mask, Matrix
from .compiled import loops, why_not_compiled
from .memory import machine_bytes, require_memory
from .progress import reporter
from .threads import in_parallel, loading, slices, stop_if_abandoned, thread_limit
