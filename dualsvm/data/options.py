"""The options for reading a data file. Importing this loads no heavy library."""

from dataclasses import dataclass, fields
from typing import Literal, TypeAlias, get_args

from dualsvm.errors import InputError

Task: TypeAlias = Literal["classes", "regression", "none"]
"""What a model predicts. ``"none"`` is for a one-class model, which needs no target."""
MissingPolicy: TypeAlias = Literal["error", "drop", "impute"]
ScalingMethod: TypeAlias = Literal["none", "standard", "minmax"]
DELIMITER_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " ", "pipe": "|"}
DELIMITED_ONLY = ("delimiter", "decimal", "header", "skip_rows")
"""The options that apply only to delimited text, such as CSV, and to workbooks, which are read as CSV."""
TEXT_ONLY = (*DELIMITED_ONLY, "encoding", "first_index", "sheet")
"""The options on how a text file or a workbook is written. Parquet, bundled sets and DataFrames refuse them."""
NA_VALUES = ("NA", "na", "N/A", "n/a", "NaN", "nan", "NAN", "NULL", "null", "?", "#N/A", "<NA>")


@dataclass(frozen=True, kw_only=True)
class FormatOptions:
    """How one file is written. An option that is None is found from the file's content.

    Attributes:
        encoding: The text's encoding. It is never guessed: the default is UTF-8.
        delimiter: The character between cells, or a name such as ``"tab"``. ``"space"`` is any run of blanks.
        decimal: The decimal mark, ``"."`` or ``","``.
        header: Whether the table's first line names its columns.
        skip_rows: The number of lines above the table.
        first_index: Whether the indices of LIBSVM text start at 0 or at 1.
        sheet: The sheet of an Excel workbook, by name or by number from 1. The default is the first.
    """

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    first_index: int | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        check_option("decimal", self.decimal, self.decimal in (None, ".", ","), "'.' or ','")
        check_option("first_index", self.first_index, self.first_index in (None, 0, 1), "0 or 1")
        self._check_at_least("skip_rows", 0)
        mark = self.separator
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0'):
            raise InputError(f"--delimiter takes one ASCII character, or tab or space, not {mark!r}.")

    @property
    def separator(self) -> str | None:
        """The delimiter as a character."""
        return None if self.delimiter is None else DELIMITER_NAMES.get(self.delimiter, self.delimiter)

    def refuse(self, names: tuple[str, ...], kind: str) -> None:
        """Raise if one of the named options was given, since it has no meaning for this kind of data."""
        for field in fields(self):
            if field.name in names and getattr(self, field.name) != field.default:
                raise InputError(f"{flag_of(field.name)} has no meaning for {kind}. Leave it out.")

    def _check_at_least(self, name: str, least: int) -> None:
        if (value := getattr(self, name)) is not None:
            check_option(name, value, type(value) is int and value >= least, f"a whole number from {least}")


@dataclass(frozen=True, kw_only=True)
class DataOptions(FormatOptions):
    """How a file becomes training data. A column is given by its name, or by its number counted from 1.

    Attributes:
        target: The column to predict. The default is the last one that ``drop``, ``groups`` and ``weights`` do not
            name.
        no_target: For a one-class model, use the last column as a feature too.
        features: Use only these columns. The default is all but ids, dates and free text.
        drop: Leave these columns out.
        categorical: One-hot encode these columns even if they hold numbers.
        keep_case: Keep apart labels and categories that differ only in case.
        na_values: The cells that mark a missing value, besides an empty one.
        keep_text: Those of ``na_values`` that are ordinary values in a text column.
        missing: ``"error"``, ``"drop"`` (the row) or ``"impute"`` (the median or the commonest category).
        scale: ``"none"``, ``"standard"`` or ``"minmax"``.
        sample: Use this many random rows, keeping the classes' shares.
        seed: The seed of ``sample``.
    """

    target: str | None = None
    no_target: bool = False
    features: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    keep_case: bool = False
    na_values: tuple[str, ...] = NA_VALUES
    keep_text: tuple[str, ...] = ()
    missing: str = "error"
    scale: str = "none"
    sample: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, choices in ("missing", get_args(MissingPolicy)), ("scale", get_args(ScalingMethod)):
            check_option(name, value := getattr(self, name), value in choices, " or ".join(choices))
        self._check_at_least("sample", 1)
        self._check_at_least("seed", 0)
        if self.no_target and self.target is not None:
            raise InputError("--target and --no-target contradict each other. Give one of them.")
        if self.sample is None:
            self.refuse(("seed",), "data that --sample does not sample")
        for word in self.keep_text:
            if word not in self.na_values or any(map(str.isdigit, word)):
                raise InputError(f"--keep-text takes words that mark a missing value, not {word!r}.")


@dataclass(frozen=True, kw_only=True)
class StudyOptions(DataOptions):
    """``DataOptions``, and two columns that describe the rows and are no features.

    Attributes:
        groups: The column that names each row's subject. Rows of one group are always held out together.
        weights: The column with each row's ``sample_weight``.
    """

    groups: str | None = None
    weights: str | None = None


def check_option(option: str, value: object, is_valid: bool, wanted: str) -> None:
    """Unless ``is_valid``, raise an error that says what the option's value must be."""
    if not is_valid:
        raise InputError(f"{flag_of(option)} must be {wanted}, not {value!r}.")


def flag_of(option: str) -> str:
    """How the command line spells an option or an estimator's parameter."""
    return "-C" if option == "C" else "--" + option.replace("_", "-")
