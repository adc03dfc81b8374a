"""Recognising a data source's format by its content, and calling its reader."""

import bz2
import gzip
import io
import lzma
import os
import re
import sys
import warnings
import zipfile
import zlib
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, TypeAlias

import pandas as pd

from dualsvm.data import limits
from dualsvm.data.arff import is_arff, read_arff
from dualsvm.data.delimited import read_delimited
from dualsvm.data.libsvm import SparseRows, is_libsvm, read_libsvm
from dualsvm.data.options import DELIMITED_ONLY, TEXT_ONLY, FormatOptions
from dualsvm.data.table import BUNDLED, Table, from_frame, read_bundled
from dualsvm.data.words import Words, listing, quote
from dualsvm.errors import InputError, TooLargeError, check_limit, require_extra

Source: TypeAlias = str | os.PathLike[str] | None
"""A path, ``"-"`` for standard input, the name of a set that scikit-learn bundles, or None.

None is the worked example: the first two classes and features of iris.
"""

_TABLE_ONLY = ("target", "categorical", "keep_case", "na_values", "keep_text", "groups", "weights")
_PARQUET = re.compile(rb"PAR1(\x15|.*\0PAR1\Z)", re.DOTALL)
_SCALE_RANGES = re.compile(r"(y\s+(\S+ \S+\s+){2})?x\s*?\n\S+ \S+\s*?\n\d+ \S+ \S+\s")
_NOT_DATA = re.compile(r'\s*+(svm_type \w+\n|\[?\s*+\{\s*+"|<!doctype|<\?xml|<html)', re.IGNORECASE)


def source_name(source: Source) -> str:
    """What reports call the source."""
    if not isinstance(source, str | os.PathLike | None):
        raise InputError(f"Expected the path of a data file, and got a {type(source).__name__}.")
    return "iris example" if source is None else "standard input" if source == "-" else os.fspath(source)


def refuse_other_formats(text: str) -> None:
    """If the text is a LIBLINEAR model or a range file of svm-scale, raise an error that says so."""
    if re.match(r"solver_type \w+\s", text):
        raise InputError("It is a LIBLINEAR model, which is not read. Fit its data with --model linear-svc.")
    if _SCALE_RANGES.match(text, endpos=1000):
        raise InputError("It is a range file of svm-scale. Apply it to the data with svm-scale -r.")


def open_source(
    source: Source, options: FormatOptions, na_values: Words, expected: Words | None, expects_libsvm: bool
) -> Table | SparseRows:
    """Parse a source. If it is for a fitted model, ``expected`` names that model's columns.

    ``expects_libsvm`` says that the model was trained on LIBSVM text, so lines that hold only a label are read as that.
    """
    if source is None or (os.fspath(source) in BUNDLED and not os.path.isfile(source)):
        options.refuse(TEXT_ONLY, "a bundled set")
        return read_bundled(None if source is None else os.fspath(source), na_values)
    if source != "-" and not os.path.exists(source):
        raise InputError(f"There is no such file. Give a path, or one of {', '.join(BUNDLED)}.")
    content = Path(source) if os.path.isdir(source) else read_bytes(source)
    if isinstance(content, bytes) and content.startswith(_ZIP):
        return _read_workbook(content, options, na_values, expected).without_totals()
    options.refuse(("sheet",), "a file that is not an Excel workbook")
    if isinstance(content, Path) or _PARQUET.match(content):
        options.refuse(TEXT_ONLY, "Parquet")
        return read_parquet(content, na_values)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError("It is an .xls workbook, or has a password. Save it as plain .xlsx or as CSV.")
    text = decode(content, options.encoding)
    del content
    refuse_other_formats(text)
    if _NOT_DATA.match(text):
        raise InputError("It looks like a model, JSON or a web page. Give a table or LIBSVM text.")
    if is_arff(text):
        options.refuse((*DELIMITED_ONLY, "first_index", "keep_text"), "ARFF")
        return read_arff(text, na_values)
    if options.delimiter is None and is_libsvm(text, needs_pair=not expects_libsvm):
        options.refuse((*DELIMITED_ONLY, *_TABLE_ONLY), "LIBSVM text")
        return read_libsvm(text)
    options.refuse(("first_index",), "a table")
    return read_delimited(text, options, na_values, expected).without_totals()


# From a path to bytes, decompressed if need be, and from bytes to text.

_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_GZIP, _BZIP2, _XZ = b"\x1f\x8b", rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", b"\xfd7zXZ\0"
_COMPRESSIONS: dict[bytes, Callable[..., Any]] = {_GZIP: gzip.open, _BZIP2: bz2.open, _XZ: lzma.open}
_FIRST_READ = 2**26
"""The bytes that are read (64 MB) before a file's unpacked size is checked against the limit."""


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    """The unpacked content of a plain, gzip, bzip2, xz or single-file zip file, whatever its name.

    An .xlsx workbook, which is a zip file too, is returned still packed. The path ``"-"`` is standard input.
    """
    with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
        stream = file if path != "-" and file.seekable() else io.BytesIO(file.read(limits.MAX_BYTES + 1))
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


def _decompressed(stream: IO[bytes]) -> Any:
    magic = stream.read(10)
    stream.seek(0)
    for start, decompress in _COMPRESSIONS.items():
        if re.match(start, magic):
            return decompress(stream)
    if not magic.startswith(_ZIP):
        return stream
    archive = zipfile.ZipFile(stream)
    names = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/|\.DS_Store$", name)]
    if "xl/workbook.xml" in names:  # A workbook stays packed, for openpyxl.
        size = sum(member.file_size for member in archive.infolist())
        check_limit(size, limits.MAX_BYTES, "It unpacks to {} bytes", "Save the sheet as CSV.")
        stream.seek(0)
        return stream
    if {"[Content_Types].xml", "content.xml"} & set(names):
        raise InputError("It is an office document, but no workbook. Save the sheet as .xlsx or as CSV.")
    if len(names) != 1:
        raise InputError(f"The zip archive holds {len(names)} files. Unpack it, and name the one to read.")
    return archive.open(names[0])


def _read_within_limit(stream: IO[bytes]) -> bytes:
    first_read = min(_FIRST_READ, limits.MAX_BYTES)
    content = stream.read(first_read)
    if len(content) < first_read:
        return content
    # Seeking discards what it decompresses, so a file past the limit is refused without filling memory.
    stream.seek(limits.MAX_BYTES)
    if stream.read(1):
        raise TooLargeError(f"It is larger than the limit of {limits.MAX_BYTES:,} bytes. Use a part of it.")
    stream.seek(0)
    return stream.read()


def _read_workbook(content: bytes, options: FormatOptions, na_values: Words, expected: Words | None) -> Table:
    """One sheet of an .xlsx file. It is read as CSV text, so titles, headers and missing values work alike."""
    options.refuse(("encoding", "delimiter", "first_index"), "an Excel workbook")
    require_extra("excel", "openpyxl", "Reading an Excel workbook")
    wanted = (options.sheet or "1").casefold()
    try:
        # openpyxl warns of styles and validation rules that it drops, which do not affect the values.
        with warnings.catch_warnings(action="ignore"), pd.ExcelFile(io.BytesIO(content), "openpyxl") as book:
            names = list(map(str, book.sheet_names))
            by_name = {name.casefold(): name for name in names if options.sheet}
            sheet = by_name.get(wanted) or {str(n): name for n, name in enumerate(names, 1)}.get(wanted)
            if sheet is None:
                raise InputError(f"There is no sheet {quote(options.sheet)}. There are {listing(names)}.")
            limits.check_table_size(book.book[sheet].max_row or 0, book.book[sheet].max_column or 0)
            cells = pd.read_excel(book, sheet, header=None, dtype=object, na_filter=False)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # A damaged workbook can raise nearly anything from the zip and XML parsers.
        raise InputError(f"It is not a sound Excel workbook ({error}). Save it again, or as CSV.") from error
    # Without line breaks inside cells, a line's number is that of the sheet's row.
    cells = cells.fillna("").astype(str).replace(r"[\r\n]+", " ", regex=True)
    cells = cells.loc[:, (cells != "").any()]
    others = f"The workbook has the sheets {listing(names)}. Choose one with --sheet."
    if cells.shape[1] < (2 if expected is None and len(names) > 1 and not options.sheet else 1):
        raise InputError(f"The sheet {quote(sheet)} holds no table. {others}")
    text = cells.to_csv(None, header=False, index=False, lineterminator="\n")
    table = read_delimited(text, replace(options, delimiter=","), na_values, expected)
    if options.sheet is None and len(names) > 1:
        table.warnings.append(f"Read the first sheet. {others}")
    return replace(table, format="Excel", details=table.details | {"sheet": sheet, "delimiter": None})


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
