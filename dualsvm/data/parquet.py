"""Tables from a Parquet file, or from a folder of them. An index that pandas stored is not a column."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dualsvm.data import limits
from dualsvm.data.table import FEWER_ROWS, Table, from_frame
from dualsvm.errors import InputError, require_extra


def is_parquet(path: str) -> bool:
    """Whether a path is a Parquet file or a folder, without reading it all."""
    if not os.path.isfile(path):
        return os.path.isdir(path)
    with open(path, "rb") as file:
        return file.read(5) == b"PAR1\x15"


def read_parquet(content: bytes, na_values: tuple[str, ...]) -> Table:
    """One file."""
    with _arrow() as pyarrow:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(content))
        _check_size(file.metadata.num_rows, file.metadata.num_columns)
        return _table(file.read(), na_values)


def read_parquet_folder(folder: str, parts: list[str], na_values: tuple[str, ...]) -> Table:
    """The rows of each of ``parts`` in turn. A subfolder named ``key=value`` adds a column."""
    with _arrow() as pyarrow:
        whole = pyarrow.dataset.dataset(
            parts, partitioning="hive", partition_base_dir=os.fspath(Path(folder))
        )
        _check_size(whole.count_rows(), len(whole.schema))
        return _table(whole.to_table(), na_values)


def parquet_parts(folder: str | os.PathLike[str]) -> list[str]:
    """The Parquet files in and under a folder, with part 2 before part 10."""
    parts = [
        os.fspath(path)
        for path in Path(folder).rglob("*")
        if path.suffix in (".parquet", ".parq", ".pq") and path.is_file() and path.name[0] not in "._"
    ]
    if not parts:
        raise InputError("It is a folder with no Parquet files. Name a file.")
    return sorted(parts, key=lambda part: re.sub(r"\d+", lambda digits: digits[0].zfill(20), part))


@contextmanager
def _arrow() -> Iterator[Any]:
    require_extra("dask", "pyarrow", "Reading Parquet")
    import pyarrow.dataset
    import pyarrow.parquet

    try:
        yield pyarrow
    except (pyarrow.ArrowException, OSError, TypeError, UnicodeError) as error:
        raise InputError(f"It is not a sound Parquet file of plain numbers and text ({error}).") from error


def _check_size(rows: int, columns: int) -> None:
    limits.check_limit(columns, limits.MAX_COLUMNS, "It has {} columns", "Use fewer.")
    limits.check_dense_size(rows, columns, FEWER_ROWS)


def _table(content: Any, na_values: tuple[str, ...]) -> Table:
    frame = content.to_pandas()
    if frame.empty:
        raise InputError("It holds no data.")
    return from_frame(frame, "Parquet", na_values)
