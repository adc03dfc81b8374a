"""From a path to bytes, decompressed if need be, and from bytes to text."""

import bz2
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from typing import IO

from dualsvm.data import limits
from dualsvm.errors import InputError, TooLargeError

_FIRST_READ = 2**26


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    """The content of a plain, gzip, bzip2, xz or single-file zip file, whatever its name."""
    with open(path, "rb") as file:
        stream = file if file.seekable() else io.BytesIO(file.read(limits.MAX_BYTES + 1))
        try:
            return _read_within_limit(_decompressed(stream))
        except (OSError, EOFError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"It cannot be unpacked ({error}). Fetch or compress it again.") from error


def decode(content: bytes, encoding: str | None) -> str:
    """Text with plain line ends and no byte-order mark."""
    remedy = "Name its encoding with --encoding (such as cp1252 or utf-16), or save it as UTF-8 text."
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding=encoding or "utf-8").read()
    except LookupError:
        raise InputError(f"--encoding {encoding} is not a known text encoding. {remedy}") from None
    except UnicodeError as error:
        raise InputError(f"It is not {encoding or 'UTF-8'} text ({error}). {remedy}") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"Line {line} holds a NUL character, which text does not. {remedy}")
    return text.removeprefix("\ufeff")


def _decompressed(stream: IO[bytes]) -> IO[bytes] | io.BufferedIOBase:
    magic = stream.read(10)
    stream.seek(0)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=stream)
    if re.match(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", magic):
        return bz2.BZ2File(stream)
    if magic.startswith(b"\xfd7zXZ\0"):
        return lzma.LZMAFile(stream)
    if magic.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _only_member(zipfile.ZipFile(stream))
    return stream


def _only_member(archive: zipfile.ZipFile) -> IO[bytes]:
    names = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/|\.DS_Store$", name)]
    if {"[Content_Types].xml", "content.xml"} & set(names):
        raise InputError("It is a spreadsheet or another office document. Save the sheet as CSV.")
    if len(names) != 1:
        raise InputError(f"The zip archive holds {len(names)} files. Unpack it, and name the one to read.")
    return archive.open(names[0])


def _read_within_limit(stream: IO[bytes] | io.BufferedIOBase) -> bytes:
    first_read = min(_FIRST_READ, limits.MAX_BYTES)
    content = stream.read(first_read)
    if len(content) < first_read:
        return content
    # Seeking discards what it decompresses, so a file past the limit is refused without filling memory.
    stream.seek(limits.MAX_BYTES)
    if stream.read(1):
        raise TooLargeError(
            f"Its content is larger than the limit of {limits.MAX_BYTES:,} bytes. "
            "Use a part of it, or pass arrays to the library."
        )
    stream.seek(0)
    return stream.read()
