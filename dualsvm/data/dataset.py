"""The results of reading a file."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from numpy.typing import NDArray

from dualsvm._util.arrays import Ints, Matrix
from dualsvm.data.preparation import Preparation
from dualsvm.data.words import counted, listing, quote


@dataclass(frozen=True, kw_only=True)
class Description:
    """How a file was read. ``str`` gives it as a sentence."""

    source: str
    format: str
    rows: int
    features: int
    rows_in_file: int
    rows_dropped: int
    """Rows left out for a missing value."""
    target: str | None
    classes: int | None
    scale: str
    layout: dict[str, Any]
    encoded: dict[str, int] = field(default_factory=dict)
    """The number of categories of each one-hot encoded column."""
    imputed: dict[str, int] = field(default_factory=dict)
    """The number of cells filled in each column."""
    dropped: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, for JSON."""
        return asdict(self)

    def __str__(self) -> str:
        target = "no target" if self.target is None else f"target {quote(self.target)}"
        if self.classes is not None:
            target += f" with {counted(self.classes, 'class', 'classes')}"
        complete = self.rows_in_file - self.rows_dropped
        form = {
            self.format: True,
            "no header": self.layout.get("header") is False,
            "decimal commas": self.layout.get("decimal") == ",",
            "indices from 0": self.layout.get("first_index") == 0,
        }
        titles = self.layout.get("title_lines", 0)
        cells = counted(sum(self.imputed.values()), "value")
        steps = {
            f"{counted(self.rows, 'row')}, {counted(self.features, 'feature')}, {target}": True,
            f"skipped {counted(titles, 'line')} above the table": titles,
            f"one-hot encoded {listing(list(self.encoded))}": self.encoded,
            f"left out {listing(self.dropped)}": self.dropped,
            f"dropped {counted(self.rows_dropped, 'row')} with missing values": self.rows_dropped,
            f"imputed {cells} in {listing(list(self.imputed))}": self.imputed,
            f"sampled from {complete:,} rows": self.rows < complete,
            f"{self.scale} scaling": self.scale != "none",
        }
        return f"{self.source} ({_those_that_hold(form, ', ')}): {_those_that_hold(steps, '; ')}."


def _those_that_hold(clauses: dict[str, Any], joint: str) -> str:
    return joint.join(clause for clause, holds in clauses.items() if holds)


@dataclass(frozen=True)
class Dataset:
    """Training data."""

    X: Matrix
    y: NDArray[Any] | None
    """Integers or text for classes, float64 for regression, None for no task."""
    encoded: Matrix
    """``X`` before imputation and scaling, for ``preparation.fit_scaling`` to learn from a fold."""
    lines: Ints
    """Each row's line in the file."""
    preparation: Preparation
    description: Description
    warnings: tuple[str, ...]
    positions: Ints | None = None
    """Which of the file's rows these are, from 0, if they are not all."""

    @property
    def feature_names(self) -> Sequence[str]:
        """A name for each column of ``X``."""
        return self.preparation.feature_names


@dataclass(frozen=True)
class Rows:
    """A file prepared for a fitted model: one row of ``X`` for each of its rows, in order."""

    X: Matrix
    y: NDArray[Any] | None
    """The targets of the rows ``labelled``, or None if the file has none."""
    labelled: Ints
    lines: Ints
    warnings: tuple[str, ...]
    unseen: Matrix | None = None
    """Values at LIBSVM indices that training lacked, as CSR. They count in a kernel's distances."""
    kept: dict[str, list[str]] = field(default_factory=dict)
    """The columns that were asked for, as the file spells them."""
