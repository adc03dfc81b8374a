import itertools

import pytest


@pytest.fixture
def save(tmp_path):
    """Write text or bytes to a new file with no extension, and give its path."""
    numbers = itertools.count()

    def write(content):
        path = tmp_path / f"data{next(numbers)}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write
