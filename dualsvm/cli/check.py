def check() -> None:
    """Not written yet."""
