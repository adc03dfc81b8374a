"""What ``dualsvm influence`` says of the rows."""

from typing import Any

from dualsvm.comparison.document import Block, Paragraph, Table, plain_values
from dualsvm.data.dataset import Dataset
from dualsvm.selection.influence import LeaveOneOut

_WORDS = {
    "classes": (
        "accuracy",
        "accuracy: {:.2%}",
        "−y f(x), which is above 0 on the wrong side of the boundary",
    ),
    "regression": ("r2", "R²: {:.4f}", "|y − f(x)|"),
    "none": ("inliers", "share of inliers: {:.2%}", "−f(x), which is above 0 outside the boundary"),
}
"""For each task: the score's name in JSON, the score in words, and what contradiction is."""


def influence_document(found: LeaveOneOut, data: Dataset, top: int) -> Any:
    """What ``--json`` prints."""
    document = {
        "format": 1,
        "data": data.description.to_dict(),
        "metric": _WORDS[data.preparation.task][0],
        "score": found.score,
        "solves": found.solves,
        "certified": found.certified,
        "rows": _top(found, data, top).to_dict("records"),
    }
    return plain_values(document)


def influence_summary(found: LeaveOneOut, data: Dataset, top: int) -> list[Block]:
    """The data, the score, and the most contradicted rows."""
    _, score, meaning = _WORDS[data.preparation.task]
    table = _top(found, data, top).drop(columns=["row", "decision"], errors="ignore")
    layout = "".join("n" if kind.kind in "if" else "t" for kind in table.dtypes)
    cells = [
        [
            f"{value + 0:.{4 if abs(value) < 100 else 7}g}" if isinstance(value, float) else str(value)
            for value in line
        ]
        for line in table.itertuples(index=False)
    ]
    proof = "Every fit is certified." if found.certified else "Some fits are NOT CERTIFIED."
    notes = [
        "Each row is predicted by the model fitted without it.",
        f"contradiction is {meaning}.",
        "alpha is the row's α in the full fit, and move is how far w moves without the row.",
    ]
    return [
        Paragraph([str(data.description)]),
        Paragraph([f"Leave-one-out {score.format(found.score)}. {proof}"]),
        Table(list(table.columns), layout, cells),
        Paragraph(notes),
    ]


def _top(found: LeaveOneOut, data: Dataset, top: int) -> Any:
    """``row`` counts the file's rows from 0, and ``line`` is where an editor shows it."""
    table = found.to_frame().drop(columns="rank")
    table.insert(0, "line", data.lines)
    table.insert(0, "row", table.index if data.positions is None else data.positions)
    return table.iloc[found.ranking[:top]]
