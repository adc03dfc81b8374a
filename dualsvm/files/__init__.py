"""The paths that release 0.1.0 published for what is now in ``data`` and ``storage``."""
