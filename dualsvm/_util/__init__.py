"""Plumbing that every layer uses: array types, threads, memory checks, progress and speed thresholds."""
