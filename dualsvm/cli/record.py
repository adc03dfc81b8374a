def record() -> None:
    """Not written yet."""
