"""Recognising a data source's format by its content, and calling its reader."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from dualsvm.data.arff import is_arff, read_arff
from dualsvm.data.libsvm_text import SparseRows, is_libsvm, read_libsvm
from dualsvm.data.options import DELIMITED_ONLY, TEXT_ONLY, FormatOptions
from dualsvm.data.parquet import read_parquet
from dualsvm.data.source import decode, read_bytes
from dualsvm.data.table import BUNDLED, Table, read_bundled, read_delimited
from dualsvm.errors import InputError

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
