"""Recognising a data source's format by its content, and calling its reader."""

import bz2
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeAlias

from dualsvm.data import limits
from dualsvm.data.arff import is_arff, read_arff
from dualsvm.data.delimited import read_delimited
from dualsvm.data.libsvm import SparseRows, is_libsvm, read_libsvm
from dualsvm.data.options import DELIMITED_ONLY, TEXT_ONLY, FormatOptions
from dualsvm.data.table import BUNDLED, Table, from_frame, read_bundled
from dualsvm.errors import InputError, TooLargeError, require_extra

Source: TypeAlias = str | os.PathLike[str] | None
"""A path, the name of a bundled set, or None for the worked example."""

_TABLE_ONLY = ("target", "categorical", "keep_case", "na_values", "keep_text")
_PARQUET = re.compile(rb"PAR1(\x15|.*\0PAR1\Z)", re.DOTALL)
_NOT_DATA = re.compile(r'\s*+(svm_type \w+\n|\[?\s*+\{\s*+"|<!doctype|<\?xml|<html)', re.IGNORECASE)


def source_name(source: Source) -> str:
    """What reports call the source."""
    if not isinstance(source, str | os.PathLike | None):
        raise InputError(
            f"Expected the path of a data file, and got a {type(source).__name__}. Write it to CSV or Parquet first."
        )
    return "iris example" if source is None else os.fspath(source)


@contextmanager
def errors_named_for(source: Source) -> Iterator[None]:
    """Start the message of any input error with the source's name."""
    name = source_name(source)
    try:
        yield
    except InputError as error:
        error.args = (f"{name}: {error}",)
        raise


def open_source(
    source: Source,
    options: FormatOptions,
    na_values: tuple[str, ...],
    expected: Collection[str] | None = None,
    expects_libsvm: bool = False,
) -> Table | SparseRows:
    """Parse a source. ``expected`` and ``expects_libsvm`` tell what a model needs, if the file is for one."""
    if source is None or (os.fspath(source) in BUNDLED and not os.path.isfile(source)):
        options.refuse(TEXT_ONLY, "a bundled set")
        return read_bundled(None if source is None else os.fspath(source), na_values)
    if not os.path.exists(source):
        raise InputError(f"There is no such file. Give a path, or one of {', '.join(BUNDLED)}.")
    content = Path(source) if os.path.isdir(source) else read_bytes(source)
    if isinstance(content, Path) or _PARQUET.match(content):
        options.refuse(TEXT_ONLY, "Parquet")
        return read_parquet(content, na_values)
    text = decode(content, options.encoding)
    del content
    if _NOT_DATA.match(text):
        raise InputError("It looks like a model, JSON or a web page. Give a table or LIBSVM text.")
    if is_arff(text):
        options.refuse((*DELIMITED_ONLY, "first_index", "keep_text"), "ARFF")
        return read_arff(text, na_values)
    if options.delimiter is None and is_libsvm(text, needs_pair=not expects_libsvm):
        options.refuse((*DELIMITED_ONLY, *_TABLE_ONLY), "LIBSVM text")
        return read_libsvm(text)
    options.refuse(("first_index",), "a table")
    return read_delimited(text, options, na_values, expected)


# From a path to bytes, decompressed if need be, and from bytes to text.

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


# Tables from a Parquet file, or from a folder of them. An index that pandas stored is not a column.


def is_parquet(path: str) -> bool:
    """Whether a path is a Parquet file or a folder, without reading it all."""
    if not os.path.isfile(path):
        return os.path.isdir(path)
    with open(path, "rb") as file:
        return file.read(5) == b"PAR1\x15"


def read_parquet(source: bytes | Path, na_values: tuple[str, ...]) -> Table:
    """One file's content, or the files in and under a folder. A subfolder named ``key=value`` adds a column."""
    parts = [] if isinstance(source, bytes) else _parts(source)
    require_extra("dask", "pyarrow", "Reading Parquet")
    import pyarrow.dataset

    try:
        if parts:
            whole = pyarrow.dataset.dataset(parts, partitioning="hive", partition_base_dir=str(source))
        else:
            whole = pyarrow.dataset.ParquetFileFormat().make_fragment(pyarrow.py_buffer(source))
        limits.check_table_size(whole.count_rows(), len(whole.scanner().projected_schema))
        if (frame := whole.to_table().to_pandas()).empty:
            raise InputError("It holds no data.")
        return from_frame(frame, "Parquet", na_values)
    except (pyarrow.ArrowException, OSError, TypeError, UnicodeError) as error:
        raise InputError(f"It is not a sound Parquet file of plain numbers and text ({error}).") from error


def _parts(folder: Path) -> list[str]:
    """The Parquet files, with part 2 before part 10."""
    named = (path for path in folder.rglob("[!._]*") if path.suffix in (".parquet", ".parq", ".pq"))
    if not (parts := [str(path) for path in named if path.is_file()]):
        raise InputError("It is a folder with no Parquet files. Name a file.")
    return sorted(parts, key=lambda part: re.sub(r"\d+", lambda digits: digits[0].zfill(20), part))
