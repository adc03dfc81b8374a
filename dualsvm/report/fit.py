"""What ``dualsvm fit`` says of a model."""

from itertools import zip_longest
from typing import Any

import numpy as np

from dualsvm.comparison.document import Block, Paragraph, Table, plain_values
from dualsvm.comparison.plan import named_infinity
from dualsvm.data.training import Dataset
from dualsvm.data.words import counted, number_text
from dualsvm.selection.from_file import FileFit, Selection
from dualsvm.selection.influence import LeaveOneOut

_MOST_WEIGHTS = 20
"""With more features than this, the summary shows only the weights under a sign constraint."""


def fit_document(fit: FileFit) -> Any:
    """What ``--json`` prints."""
    model, selection, is_linear = fit.estimator, fit.selection, fit.estimator.decision_.kernel.is_linear
    document = {
        "format": 1,
        "output": fit.output,
        "data": fit.description.to_dict(),
        "model": model.spec.name,
        "params": named_infinity({"kernel": model.kernel, **_numbers(model)}),
        "classes": model.classes_ if model.spec.task == "classes" else None,
        "objective": _objective(model),
        "support_vectors": len(model.support_),
        "backend": model.backend_,
        "seconds": fit.seconds,
        "certified": model.certificate_.certified,
        "certificate": model.certificate_.to_dict(),
        "features": list(fit.feature_names) if is_linear else None,
        "w": model.decision_.weights,
        "b": model.intercept_,
        "shadow_prices": {fit.feature_names[i]: _prices(model, i) for i in _sign_limits(model)},
        "cv": selection and selection.to_dict(),
    }
    return plain_values(document)


def fit_summary(fit: FileFit) -> list[Block]:
    """The data, the cross-validation if there was one, the model with its certificate, and its weights."""
    model, certificate, pairs = fit.estimator, fit.estimator.certificate_, len(fit.estimator.intercept_)
    numbers = [
        f"{name} = {value if isinstance(value, str) else format(value, '.6g')}"
        for name, value in _numbers(model).items()
    ]
    problems = "classes against the rest" if model.spec.is_linear else "class pairs"
    proof = f"certified: gap {certificate.gap:.1e}, violation {certificate.violation:.1e}"
    facts = [
        ("model", ", ".join([model.spec.name, f"{model.kernel} kernel", *numbers])),
        ("objective", f"{_objective(model):.10g}" + f", summed over {pairs} {problems}" * (pairs > 1)),
        ("support vectors", f"{len(model.support_):,} of {counted(fit.description.rows, 'row')}"),
        ("backend", f"{model.backend_}, {fit.seconds:.2f} s"),
        ("certificate", proof if certificate.certified else f"NOT CERTIFIED: {certificate.reason}"),
        ("written to", fit.output),
    ]
    candidates = _candidates(fit.selection) if fit.selection else []
    return [Paragraph([str(fit.description)]), *candidates, Table(("", ""), "wt", facts), *_weights(fit)]


def _objective(model: Any) -> float:
    """The dual objective, summed over the pairs of classes."""
    return float(sum(certificate.dual for certificate in model.certificates_))


def _numbers(model: Any) -> dict[str, Any]:
    """The numeric parameters that this model and kernel use, with gamma as the number that it came to."""
    own = {name: getattr(model, name) for name in model.spec.parameters if name != "fit_intercept"}
    return own | {name: getattr(model.decision_.kernel, name) for name in model.decision_.kernel.parameters}


def _sign_limits(model: Any) -> dict[int, str]:
    """The limit on each feature that has one, by its position."""
    limits: dict[int, str] = {}
    for bounds in (model.spec.takes_constraints and model.constraints) or ():
        for side, sign in ((bounds.lower, ">= 0"), (bounds.upper, "<= 0")):
            for position in np.flatnonzero(np.asarray(side) == 0).tolist():
                limits[position] = "= 0" if position in limits else sign
    return dict(sorted(limits.items()))


def _prices(model: Any, position: int) -> Any:
    """A feature's shadow price in each problem."""
    return np.atleast_2d(model.shadow_prices_[0])[:, position]


def _candidates(selection: Selection) -> list[Block]:
    rows, spell = [], "{:.2%}" if selection.metric.endswith("accuracy") else "{:.6g}"
    is_pooled = selection.folds == "loo"
    statistics: dict[str, Any] = {selection.metric: np.mean} | ({} if is_pooled else {"std": np.std})
    for place, each in enumerate(selection.candidates):
        values = [value if isinstance(value, str) else number_text(value) for value in each.params.values()]
        figures = [spell.format(f(each.scores)) if each.scores else "-" for f in statistics.values()]
        notes = {
            "chosen": place == selection.best,
            f"{counted(each.uncertified, 'fit')} not certified": each.uncertified,
            f"failed: {each.failure}": each.failure,
        }
        rows.append([*values, *figures, "; ".join(note for note, holds in notes.items() if holds)])
    header = [*selection.candidates[0].params, *statistics]
    table = Table([*header, ""], "n" * len(header) + "t", rows)
    return [
        Paragraph(["Leave-one-out:" if is_pooled else f"Cross-validation, {selection.folds} folds:"]),
        table,
    ]


def _weights(fit: FileFit) -> list[Block]:
    model, names, limits = fit.estimator, fit.feature_names, _sign_limits(fit.estimator)
    has_one_w = model.decision_.kernel.is_linear and len(model.intercept_) == 1
    shown = list(range(len(names)) if has_one_w and len(names) <= _MOST_WEIGHTS else limits)
    if not shown:
        return []
    columns = {"feature": [names[i] for i in shown]}
    if has_one_w:
        columns["feature"].append("(intercept)")
        columns["weight"] = [
            f"{value + 0:.6g}" for value in (*model.decision_.coef[0, shown], *model.intercept_)
        ]
    if limits:
        columns["limit"] = [limits.get(i, "") for i in shown]
        columns["shadow price"] = [f"{_prices(model, i).sum():.6g}" if i in limits else "" for i in shown]
    rows = list(zip_longest(*columns.values(), fillvalue=""))
    table = Table(list(columns), "t" + "n" * (len(columns) - 1), rows)
    if has_one_w and model.spec.task == "classes":
        return [table, Paragraph([f"A positive score means {model.classes_.tolist()[1]!r}."])]
    return [table]


# What ``dualsvm influence`` says of the rows.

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
