"""The summaries that ``dualsvm fit`` and ``dualsvm influence`` print, as tables and as JSON."""

from itertools import zip_longest
from typing import Any

import numpy as np
from scipy import sparse

from dualsvm.comparison.document import Block, Paragraph, Table, plain_values
from dualsvm.comparison.plan import named_infinity
from dualsvm.data.training import Dataset
from dualsvm.data.words import counted
from dualsvm.estimators import sides_of_pairs
from dualsvm.selection.from_file import FileFit, Selection
from dualsvm.selection.influence import LeaveOneOut

_MOST_WEIGHTS = 20
"""How many of a linear model's largest weights a summary lists. With three classes or more, up to twice this."""
_MOST_CANDIDATES = 35
"""The most rows in the table of a search's candidates. ``SVCCV``'s default grid fits; a larger one shows its best."""


def fit_document(fit: FileFit) -> Any:
    """What ``--json`` prints."""
    model, selection, is_linear = fit.estimator, fit.selection, fit.estimator.decision_.kernel.is_linear
    tried = selection.candidates if selection else []
    candidates = [each | {"params": named_infinity(each["params"])} for each in tried]
    document = {
        "format": 1,
        "output": fit.output,
        "data": fit.data.description.to_dict(),
        "model": model.spec.name,
        "params": named_infinity({"kernel": model.kernel, **_numbers(model)}),
        "classes": model.classes_ if model.spec.task == "classes" else None,
        "objective": _objective(model)[0],
        "support_vectors": len(model.support_),
        "backend": model.backend_,
        "seconds": fit.seconds,
        "certified": model.certificate_.certified,
        "certificate": model.certificate_.to_dict(),
        "features": list(fit.data.feature_names) if is_linear else None,
        "w": model.decision_.weights,
        "b": model.intercept_,
        "shadow_prices": {fit.data.feature_names[i]: _prices(model, i) for i in _sign_limits(model)},
        "cv": selection and vars(selection) | {"candidates": candidates},
    }
    return plain_values(document)


def fit_summary(fit: FileFit) -> list[Block]:
    """The data, the cross-validation if there was one, the model with its certificate, and its weights."""
    model, certificate = fit.estimator, fit.estimator.certificate_
    objective, pairs = _objective(model)
    numbers = [f"{name} = {_text(value)}" for name, value in _numbers(model).items()]
    problems = "classes against the rest" if model.spec.is_linear else "class pairs"
    proof = f"certified: gap {certificate.gap:.1e}, violation {certificate.violation:.1e}"
    facts = [
        ("model", ", ".join([model.spec.name, f"{model.kernel} kernel", *numbers])),
        ("objective", f"{objective:.10g}" + f", summed over {pairs} {problems}" * (pairs > 1)),
        ("support vectors", f"{len(model.support_):,} of {counted(fit.data.description.rows, 'row')}"),
        ("backend", f"{model.backend_}, {fit.seconds:.2f} s"),
        ("certificate", proof if certificate.certified else f"NOT CERTIFIED: {certificate.reason}"),
        ("written to", fit.output),
    ]
    candidates = _candidates(fit.selection, fit.data) if fit.selection else []
    return [Paragraph([str(fit.data.description)]), *candidates, Table(("", ""), "wt", facts), *_weights(fit)]


def _text(value: Any) -> str:
    """A float to six significant digits, and anything else as it is."""
    return f"{value + 0:.6g}" if isinstance(value, float) else str(value)


def _objective(model: Any) -> tuple[float, int]:
    """The dual objective, and the number of problems that it is summed over. Crammer–Singer has only one."""
    is_joint = getattr(model, "multi_class", None) == "crammer_singer"
    certificates = model.certificates_[: 1 if is_joint else None]
    return float(sum(each.dual for each in certificates)), len(certificates)


def _numbers(model: Any) -> dict[str, Any]:
    """The parameters that this model and kernel use, less ``fit_intercept``. ``gamma="scale"`` becomes its number."""
    own = {name: getattr(model, name) for name in model.spec.parameters if name != "fit_intercept"}
    return own | {name: getattr(model.decision_.kernel, name) for name in model.decision_.kernel.parameters}


def _sign_limits(model: Any) -> dict[int, str]:
    """The sign constraint on each weight that has one, as ">= 0", "<= 0" or "= 0", by the feature's position."""
    limits: dict[int, str] = {}
    for bounds in (model.spec.takes_constraints and model.constraints) or ():
        for side, sign in ((bounds.lower, ">= 0"), (bounds.upper, "<= 0")):
            for position in np.flatnonzero(np.asarray(side) == 0).tolist():
                limits[position] = "= 0" if position in limits else sign
    return dict(sorted(limits.items()))


def _prices(model: Any, position: int) -> Any:
    """The shadow price of one feature's sign constraint, in each of the model's problems, such as its class pairs."""
    return np.atleast_2d(model.shadow_prices_[0])[:, position]


def _candidates(selection: Selection, data: Dataset) -> list[Block]:
    """A table of the parameter values that the search tried, with each one's cross-validated score."""
    rows, every, is_pooled = [], selection.candidates, selection.folds == "loo"
    spell = "{:.2%}" if selection.metric.endswith("accuracy") else "{:#.4g}"
    statistics: dict[str, Any] = {selection.metric: np.mean} | ({} if is_pooled else {"std": np.std})
    ranked = sorted(range(len(every)), key=lambda place: (place != selection.best, every[place]["rank"]))
    for place in sorted(ranked[:_MOST_CANDIDATES]):
        each = every[place]
        values = list(map(_text, each["params"].values()))
        figures = [spell.format(f(each["scores"])) if each["scores"] else "-" for f in statistics.values()]
        notes = ["chosen"] * (place == selection.best and len(every) > 1)
        notes += [f"{counted(each['uncertified'], 'fit')} not certified"] * bool(each["uncertified"])
        notes += [f"failed: {each['failure']}"] * bool(each["failure"])
        rows.append([*values, *figures, "; ".join(notes)])
    title = "Leave-one-out" if is_pooled else f"Cross-validation, {selection.folds} folds"
    if data.groups is not None:
        title += f", with each group of {data.description.groups!r} held out whole"
    if len(rows) < len(every):
        title += f" (the best {len(rows)} of {len(every)} candidates; --json has all)"
    header = [*every[0]["params"], *statistics]
    return [Paragraph([f"{title}:"]), Table([*header, ""], "n" * len(header) + "t", rows)]


def _weights(fit: FileFit) -> list[Block]:
    """A linear model's largest weights, and every weight that has a sign constraint."""
    model, names, limits = fit.estimator, fit.data.feature_names, _sign_limits(fit.estimator)
    if not model.decision_.kernel.is_linear:
        return []
    blocks, shown, has_one_w = [], list(limits), len(model.intercept_) == 1
    if not has_one_w:
        blocks = _weights_by_problem(model, names)
    elif len(names) <= _MOST_WEIGHTS:
        shown = list(range(len(names)))
    else:
        w = model.decision_.weights[0]
        largest = np.argsort(-np.abs(w), kind="stable")[: min(_MOST_WEIGHTS, np.count_nonzero(w))].tolist()
        shown = list(dict.fromkeys(largest + shown))
        blocks = [Paragraph([f"The largest of {np.count_nonzero(w):,} nonzero weights; --json has all:"])]
    columns = {"feature": [names[i] for i in shown]}
    if has_one_w:
        columns["feature"].append("(intercept)")
        columns["weight"] = list(map(_text, [*model.decision_.weights[0, shown], *model.intercept_]))
    if limits:
        columns["limit"] = [limits.get(i, "") for i in shown]
        columns["shadow price"] = [f"{_prices(model, i).sum():.6g}" if i in limits else "" for i in shown]
    if rows := list(zip_longest(*columns.values(), fillvalue="")):
        blocks.append(Table(list(columns), "t" + "n" * (len(columns) - 1), rows))
    if has_one_w and model.spec.task == "classes":
        blocks.append(Paragraph([f"A positive score means {model.classes_.tolist()[1]!r}."]))
    return blocks


def _weights_by_problem(model: Any, names: Any) -> list[Block]:
    """For three classes or more: the largest few weights of each class pair, or of each class against the rest.

    Each such problem gets an equal share of ``_MOST_WEIGHTS``, and at least one. If that makes more than twice
    ``_MOST_WEIGHTS`` in all, only the largest are kept.
    """
    decision, classes = model.decision_, list(map(str, model.classes_))
    w = sparse.coo_array(decision.implied_weights() if decision.coef is None else decision.coef)
    order = np.lexsort((-np.abs(w.data), w.row))
    rank = np.arange(w.nnz) - np.searchsorted(w.row[order], w.row[order])
    order = order[rank < max(_MOST_WEIGHTS // w.shape[0], 1)]
    order = order[np.sort(np.argsort(-np.abs(w.data[order]), kind="stable")[: 2 * _MOST_WEIGHTS])]
    rows = []
    for problem, column, weight in zip(w.row[order], w.col[order], w.data[order], strict=True):
        pair = [problem] if model.spec.is_linear else sides_of_pairs(len(classes))[:, problem]
        rows.append([*[*(classes[k] for k in pair), "the rest"][:2], names[column], f"{weight:.6g}"])
    title = "The largest weights; --json has all. A positive one counts for the class:"
    return [Paragraph([title]), Table(["class", "against", "feature", "weight"], "tttn", rows)]


# The output of ``dualsvm influence``. A row's "contradiction" is how badly it is predicted by the model that is fitted
# without it.

_WORDS = {
    "classes": ("accuracy", "accuracy: {:.2%}", "−y f(x), which is above 0 on the boundary's wrong side"),
    "regression": ("r2", "R²: {:.4f}", "|y − f(x)|"),
    "none": ("inliers", "share of inliers: {:.2%}", "−f(x), which is above 0 outside the boundary"),
}
"""For each task: the leave-one-out score's name in JSON, its format in text, and how a contradiction is computed."""


def influence_document(found: LeaveOneOut, data: Dataset, top: int) -> Any:
    """What ``--json`` prints."""
    metric, rows = _WORDS[data.preparation.task][0], _top(found, data, top).to_dict("records")
    result = {"score": found.score, "solves": found.solves, "certified": found.certified, "rows": rows}
    return plain_values({"format": 1, "data": data.description.to_dict(), "metric": metric, **result})


def influence_summary(found: LeaveOneOut, data: Dataset, top: int) -> list[Block]:
    """The data, the leave-one-out score, and the ``top`` rows that are predicted worst when they are left out."""
    _, score, meaning = _WORDS[data.preparation.task]
    table = _top(found, data, top).drop(columns=["row", "decision"], errors="ignore")
    layout = "".join("n" if kind.kind in "if" else "t" for kind in table.dtypes)
    cells = [list(map(_text, line)) for line in table.itertuples(index=False)]
    proof = "Every fit is certified." if found.certified else "Some fits are NOT CERTIFIED."
    unit = "the row" if data.groups is None else "the row's group"
    notes = [f"Each row is predicted by the model fitted without {unit}.", f"contradiction is {meaning}."]
    notes.append(f"alpha is the row's α in the full fit, and move is how far w moves without {unit}.")
    result = Paragraph([f"Leave-one-out {score.format(found.score)}. {proof}"])
    return [Paragraph([str(data.description)]), result, Table([*table], layout, cells), Paragraph(notes)]


def _top(found: LeaveOneOut, data: Dataset, top: int) -> Any:
    """The ``top`` rows that are predicted worst when they are left out, as a data frame.

    Its column ``row`` counts the file's rows from 0, and ``line`` its lines from 1.
    """
    table = found.to_frame().drop(columns="rank")
    table.insert(0, "line", data.lines)
    table.insert(0, "row", table.index if data.positions is None else data.positions)
    return table.iloc[found.ranking[:top]]
