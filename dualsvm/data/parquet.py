"""Tables from a Parquet file, or from a folder of them. An index that pandas stored is not a column."""

import os
import re
from pathlib import Path

from dualsvm.data import limits
from dualsvm.data.table import Table, from_frame
from dualsvm.errors import InputError, require_extra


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
