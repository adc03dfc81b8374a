"""From programs to certified, canonical answers. ``route.py`` is the place to start reading."""
