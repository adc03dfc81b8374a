"""The stated limits on data. Input past one is refused before the memory for it is asked for."""

from dualsvm.errors import check_limit

MAX_BYTES = 2**31
"""The most bytes in a data file, after decompression."""
MAX_LINE_LENGTH = 2**24
"""The most characters in any of a file's first lines, from which its format and layout are found."""
MAX_COLUMNS = 100_000
"""The most columns in a table."""
MAX_FEATURES = 50_000_000
"""The highest index that LIBSVM text may have."""
MAX_CATEGORIES = 10_000
"""The most distinct values in a column that is one-hot encoded."""
MAX_DENSE_CELLS = 500_000_000
"""The most rows × columns in a table, and the most rows × features once it is encoded."""
SMALL_DENSE_CELLS = 20_000_000
"""Sparse data with up to this many rows × features is made dense for scaling, so that it can be shifted too."""


def check_dense_size(rows: int, columns: int, remedy: str) -> None:
    """Refuse a dense array that is past the limit, with the size it would need."""
    gigabytes = 8 * rows * columns / 1e9
    what = f"{rows:,} rows × {columns:,} columns would take {gigabytes:,.1f} GB as {{}} cells"
    check_limit(rows * columns, MAX_DENSE_CELLS, what, remedy)


def check_table_size(rows: int, columns: int) -> None:
    """Refuse a table that has too many columns or cells."""
    check_limit(columns, MAX_COLUMNS, "It has {} columns", "Write wide data as LIBSVM text.")
    check_dense_size(rows, columns, "Use fewer rows, or pass arrays to the library.")
