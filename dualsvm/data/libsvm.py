"""Data in LIBSVM's text format: a label, then index:value pairs."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from dualsvm._util import Ints, Matrix
from dualsvm.data import limits
from dualsvm.data.delimited import first_lines
from dualsvm.data.table import Column
from dualsvm.data.words import quote
from dualsvm.errors import InputError, check_limit

_PAIR = r"(?:\d++|qid): ?[^\s:,;]++"
_ROW = re.compile(rf"(?:{_PAIR}|[^\s:,;]++)(?:\s++{_PAIR})*+|\S++\s++\d++:[^\s:]++\s++\d++:.*")
_MULTI_LABEL_ROW = re.compile(rf"\d++(?:,\d++)++(?:\s++{_PAIR})++")
_ROW_START = re.compile(r"^[^\S\n]*+(?=[^\s#])", re.MULTILINE)


@dataclass(frozen=True)
class SparseRows:
    """The rows of a file of LIBSVM text. Column j of ``X`` holds the file's index j, so column 0 is often empty."""

    X: Matrix
    labels: Column | None
    lines: Ints

    @property
    def uses_zero(self) -> bool:
        """Whether the index 0 occurs."""
        return bool((self.X.indices == 0).any())

    def counted_from(self, first_index: int) -> Matrix:
        """``X`` without its columns below ``first_index``, which is 0 or 1. If it is 1, the index 0 is an error."""
        if first_index and self.uses_zero:
            cause = f"{self.place(np.argmin(self.X.indices))}: indices were expected to start at 1."
            raise InputError(f"{cause} If this file counts them from 0, give --first-index 0.")
        return self.X[:, first_index:]

    def place(self, entry: int | np.integer[Any]) -> str:
        """The line and index of ``X.data[entry]``, to start a message with."""
        row = np.searchsorted(self.X.indptr, entry, side="right") - 1
        return f"Line {self.lines[row]}, index {self.X.indices[entry]}"

    def check_finite(self, nan_is_allowed: bool, remedy: str) -> None:
        """Refuse an infinite value, and NaN unless the caller will drop its row."""
        bad = np.flatnonzero(np.isinf(self.X.data) if nan_is_allowed else ~np.isfinite(self.X.data))
        if bad.size:
            raise InputError(f"{self.place(bad[0])}: the value is {self.X.data[bad[0]]}. {remedy}")


@dataclass(frozen=True)
class IndexNames(Sequence[str]):
    """Features named by their indices, without a string in memory for each of millions."""

    indices: Sequence[int]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, position: Any) -> Any:
        found = self.indices[position]
        return list(map(str, found)) if isinstance(position, slice) else str(found)


def is_libsvm(text: str, needs_pair: bool = True) -> bool:
    """Whether most of the first lines are LIBSVM rows. With ``needs_pair``, one must have an index:value pair."""
    content = (line.partition("#")[0].strip() for _, line in first_lines(text))
    lines = [line for line in content if line]
    rows = [line for line in lines if _ROW.fullmatch(line) or _MULTI_LABEL_ROW.fullmatch(line)]
    return 2 * len(rows) > len(lines) and (not needs_pair or any(":" in row for row in rows))


def read_libsvm(text: str) -> SparseRows:
    """Parse the text. Its rows may all lack a label, as rows to predict do."""
    # With a precomputed kernel, LIBSVM's manual starts a row to predict with 0:? for its serial number.
    text = re.sub(r"0(?<!\d0):\?", "0:nan", text)
    starts_with_pair = re.search(r"(?m)^[^\S\n]*+\d++:", text)
    has_labels = not starts_with_pair or re.search(r"(?m)^[^\S\n]*+[^\s:#]++(?:\s|$)", text)
    content = (text if has_labels else _ROW_START.sub("0 ", text)).encode(errors="replace")
    stream = io.BytesIO(content)
    try:
        X, y = load_svmlight_file(stream, zero_based=True)
    except (ValueError, OverflowError):  # scikit-learn does not name the line, but it stops reading there.
        read = content[: stream.tell() - 1].count(b"\n")
        line = content.split(b"\n", read + 1)[read].decode().partition("#")[0]
        if re.match(r"\s*\d+,\d", line):
            cause = f"It is multi-label LIBSVM text: line {read + 1} has the labels {quote(line.split()[0])}."
            raise InputError(f"{cause} Write a file for each label, with 1 or 0 for each row.") from None
        raise InputError(f"Line {read + 1} is not LIBSVM text: {_fault(line)}.") from None
    check_limit(X.shape[1] - 1, limits.MAX_FEATURES, "Its highest index is {}", "Renumber them.")
    lines = np.flatnonzero([line.lstrip()[:1] not in ("", "#") for line in text.split("\n")]) + 1
    labels = Column("label", y, np.broadcast_to(-1, len(y)), [], lines) if has_labels else None
    # Built anew so that the indices are 32-bit where they fit, which scikit-learn's estimators need.
    return SparseRows(sparse.csr_matrix((X.data, X.indices, X.indptr), shape=X.shape), labels, lines)


def _fault(line: str) -> str:
    """Why a line is not LIBSVM text, as a clause for the error message."""
    number = r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf)"
    label, *pairs = line.split() or [line]
    if not re.fullmatch(number, label, re.IGNORECASE):
        return f"it starts with {quote(label)}, and the label must be one number"
    for pair in pairs:
        if not re.fullmatch(rf"(\d+|qid):{number}", pair, re.IGNORECASE):
            return f"{quote(pair)} is not a whole index, a colon and a number"
    return f"indices must rise from left to right, with no repeats, and be at most {limits.MAX_FEATURES:,}"


# LIBSVM's format for a precomputed kernel: ``label 0:serial 1:K(x, x₁) 2:K(x, x₂) ...``.
#
# A training row's serial number, or "serial", is its value at index 0. A row with the serial s is xₛ, so every row
# holds its kernel value with that row at index s. The rows may therefore come in any order, and be any subset. The
# serial of a row to predict means nothing.

_ASYMMETRY = 1e-3
"""The largest |K − Kᵀ|, relative to the largest |K|, that writing K with few digits can explain."""


def find_serials(content: SparseRows, precomputed: bool | None) -> Ints | None:
    """Each row's serial if the file is in LIBSVM's format for a precomputed kernel, and otherwise None.

    In any other file the index 0 is absent, is a feature, or is the first column of a plain square matrix.
    ``precomputed`` says whether the model takes a kernel matrix. With None, the content decides.
    """
    if not content.uses_zero or content.X.shape[0] == content.X.shape[1]:
        return None
    try:
        serials = _checked_serials(content)
    except InputError:
        if precomputed:
            raise
        return None
    if precomputed is False:
        remedy = "Give --kernel precomputed, or --first-index 0 if those are features."
        raise InputError(f"It holds a precomputed kernel, since each row starts with 0:serial. {remedy}")
    return serials


def _checked_serials(content: SparseRows) -> Ints:
    """Each row's serial. They must be distinct, and select a symmetric kernel matrix."""
    written, last = content.X[:, 0].toarray().ravel(), content.X.shape[1] - 1
    if (bad := np.flatnonzero(pd.Index(written).duplicated() | ~np.isin(written, np.arange(last) + 1))).size:
        serial = f"0:serial, a whole number from 1 to {last:,} that no other row of the kernel has"
        raise InputError(f"Line {content.lines[bad[0]]} must start with {serial}. Number rows as columns.")
    serials: Ints = written.astype(np.intp)
    K = content.X[:, serials]
    if not K.nnz or abs(K - K.T).max() > _ASYMMETRY * abs(K).max():
        remedy = "Give a training file, in which 0:serial is the index of the row's own column."
        raise InputError(f"The kernel that the serials select is zero or not symmetric. {remedy}")
    return serials
