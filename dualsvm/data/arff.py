"""Tables in Weka's ARFF format, dense or sparse."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

# scikit-learn maintains this copy of liac-arff for OpenML. SciPy's reader lacks sparse rows and strings.
from sklearn.externals import _arff

from dualsvm.data import limits
from dualsvm.data.options import NA_VALUES
from dualsvm.data.table import Column, Table, from_frame, has_equal_numbers
from dualsvm.data.words import quote
from dualsvm.errors import InputError

_DECLARATION = re.compile(r"^[ \t]*+@(?:relation|attribute)\s", re.IGNORECASE | re.MULTILINE)
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_BEFORE_COMMENT = re.compile(rf"(?:{_QUOTED}|[^%])*+")
_VALUE = re.compile(rf"{_QUOTED}|[^\s,]++")
"""One value of a row or of a list of categories.

Weka ends a value at any run of commas and blanks, whereas liac-arff takes only single commas.
"""
_ATTRIBUTE = re.compile(rf"@attribute\s++({_QUOTED}|[^\s{{]++)\s*+(\{{.*\}}$|\w++)", re.IGNORECASE)
# Weka reads all three kinds of number alike, and liac-arff would truncate an "integer".
_TYPES = {"numeric": "numeric", "real": "numeric", "integer": "numeric", "string": "string", "date": "string"}
_FAULTS = {
    _arff.BadAttributeType: "its list of values cannot be read. Put quotes around a value that has a space",
    _arff.BadDataFormat: "its values do not match the attributes. Give one for each, with ? for a missing one",
    _arff.BadNominalValue: "it has a value that its attribute does not list. Correct one of the two",
    _arff.BadNumericalValue: "a numeric attribute's value is not a number. Write ? for a missing one",
}


def is_arff(text: str) -> bool:
    """Whether a line near the top is one of ARFF's declarations."""
    return bool(_DECLARATION.search(text, endpos=1_000_000))


def read_arff(text: str, na_values: tuple[str, ...]) -> Table:
    """The attributes as columns.

    Only ? marks a missing value, unless the user has replaced the default ``na_values``, which then count too.
    """
    uncommented = (_BEFORE_COMMENT.findall(line)[0] if "%" in line else line for line in text.split("\n"))
    lines = ((number, line) for number, line in enumerate(map(str.strip, uncommented), 1) if line)
    header = []
    for number, line in lines:
        if line.lower() == "@data":
            break
        if not line.lower().startswith(("@relation", "@inputs", "@output")):
            header.append((number, *_attribute(number, line)))
    if not (rows := list(lines)) or not header:
        raise InputError("The ARFF file holds no data. It needs @attribute lines, then @data, then rows.")
    limits.check_table_size(len(rows), len(header))
    numbers, names, kinds = zip(*header, strict=True)
    attributes = [f"@attribute a{place} {kind}" for place, kind in enumerate(kinds)]
    plain = ["@relation data", *attributes, "@data", *(_row(*row, len(header)) for row in rows)]
    row_lines = [number for number, _ in rows]
    frame = _decoded(plain, [0, *numbers, 0, *row_lines], len(header))
    frame = frame.astype({place: float for place, kind in enumerate(kinds) if kind == "numeric"})
    marks = () if na_values == NA_VALUES else na_values
    table = from_frame(frame.set_axis(list(names), axis=1), "ARFF", marks, np.array(row_lines), "Line")
    columns, nominal, keeps_case = list(table.columns), set(), False
    for place in (place for place, kind in enumerate(kinds) if kind.startswith("{")):
        column, values = columns[place], {value.strip("'\"") for value in _VALUE.findall(kinds[place][1:-1])}
        nominal.add(column.name)
        keeps_case |= len(set(map(str.casefold, values))) < len(values)
        if has_equal_numbers(values):
            columns[place] = Column.parse(column.name, frame[place], column.lines, marks, decimal=None)
    return replace(table, columns=columns, nominal=nominal, keeps_case=keeps_case)


def _attribute(number: int, line: str) -> tuple[str, str]:
    """An attribute's name, and its type as liac-arff spells it. ``number`` is the line's number, for errors."""
    if not (found := _ATTRIBUTE.match(line)):
        raise _fault(number, "a line above @data must be @attribute NAME TYPE. Correct it")
    name, kind = found.groups()
    if kind.startswith("{"):
        kind = "{" + ",".join(_VALUE.findall(kind[1:-1])) + "}"
    elif kind.lower() not in _TYPES:
        raise _fault(number, f"its type is {quote(kind)}. Use one of {', '.join(_TYPES)}, or {{a,b}}")
    return re.sub(r"\\(.)", r"\1", name[1:-1]) if name[0] in "'\"" else name, _TYPES.get(kind.lower(), kind)


def _row(number: int, line: str, width: int) -> str:
    """A row rewritten with single commas between its values, as liac-arff needs.

    A dense row that does not have ``width`` values is left unchanged, for liac-arff to judge.
    """
    if re.search(r"[,\s}]\{[^\s{}]*+\}$", line):
        raise InputError(f"Line {number} ends with an ARFF row weight, which is not read. Delete them all.")
    if line.startswith("{"):
        values = _VALUE.findall(line.rstrip(", \t")[1:-1])
        return "{" + ",".join(" ".join(values[i : i + 2]) for i in range(0, len(values), 2)) + "}"
    return ",".join(values) if len(values := _VALUE.findall(line)) == width else line


def _decoded(lines: list[str], numbers: list[int], width: int) -> pd.DataFrame:
    """The rows as liac-arff parses them from ``lines``. ``numbers`` has each line's number in the user's file.

    An error is reported at the last line that liac-arff consumed, since ``lines`` is not numbered as the file is.
    """
    left = iter(lines)
    try:
        rows = _arff.load(left, return_type=_arff.DENSE_GEN)["data"]
        return pd.DataFrame(np.fromiter(rows, dtype=(object, (width,))))
    except (_arff.ArffException, ValueError, IndexError) as error:
        fault = _FAULTS.get(type(error), "its values cannot be told apart. Check its quotes and commas")
        raise _fault(numbers[-1 - len(list(left))], fault) from None


def _fault(number: int, fault: str) -> InputError:
    return InputError(f"Line {number} is not ARFF: {fault}.")
