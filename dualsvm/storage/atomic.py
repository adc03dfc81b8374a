"""Writes that either replace a file whole or leave it as it was.

The content goes to a temporary file, which is then renamed. A pipe or a device, such as /dev/stdout, cannot
be replaced in that way. It is written directly, so an error can leave part of the content in it.
"""

import os
import secrets
import shutil
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dualsvm.errors import InputError

FilePath = str | os.PathLike[str]


def write_text(path: FilePath, text: str) -> None:
    """Replace ``path`` with ``text`` in UTF-8, with the same line ends on every system."""
    write_bytes(path, text.encode())


def write_bytes(path: FilePath, content: bytes) -> None:
    """Replace ``path`` with ``content``."""
    with replacing(path) as stream:
        stream.write(content)


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A binary stream whose content takes the place of the file ``path`` if the block ends without an error.

    A file that is replaced keeps its permissions, a new one follows the umask, and a symbolic link is followed. If
    ``path`` is a pipe or a device, the stream writes to it directly, and an error undoes nothing.
    """
    destination = Path(os.path.realpath(path))
    # Beside the destination, since a rename is atomic only within one file system.
    draft = destination.parent / f".dualsvm-{secrets.token_hex(8)}.tmp"
    try:
        if _is_stream(path):
            with open(path, "wb") as device:
                yield device
            return
        if destination.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder. Give the name of a file.")
        if not destination.parent.is_dir():
            raise InputError(f"Cannot write {path}: there is no folder {destination.parent}. Create it.")
        if destination.exists() and not os.access(destination, os.W_OK):
            raise InputError(f"Cannot write {path}: it is read-only. Choose another name.")
        with open(draft, "xb") as stream:
            if destination.exists():
                shutil.copymode(destination, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(destination)
    except OSError as error:
        # The error must name the user's file, and not the temporary one, ``draft``.
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def check_writable(path: FilePath, *inputs: str) -> None:
    """Raise at once the error that writing ``path`` would raise after long work, and refuse to overwrite ``inputs``.

    ``inputs`` are the paths of the files being read. A pipe or a device is not tested.
    """
    if os.path.isfile(path) and any(os.path.isfile(each) and os.path.samefile(each, path) for each in inputs):
        raise InputError(f"Cannot write {path}: it is the file being read. Choose another name.")
    if not _is_stream(path):
        with suppress(CancelledError), replacing(path):  # A trial write, cancelled so that no file is left.
            raise CancelledError


def _is_stream(path: FilePath) -> bool:
    """Whether ``path`` is a pipe or a device, such as /dev/stdout, which a rename would destroy."""
    return Path(path).is_fifo() or Path(path).is_char_device() or Path(path).is_block_device()
