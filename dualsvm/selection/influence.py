"""Exact leave-one-out, and its table of the rows that the others contradict."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from dualsvm._util.arrays import Floats, Ints
from dualsvm._util.threads import loading
from dualsvm.errors import InputError, warn_caller
from dualsvm.estimators.base import BaseSVM
from dualsvm.estimators.pairs import pairs_of_class
from dualsvm.estimators.record import assembled
from dualsvm.estimators.training import Training
from dualsvm.selection.folds import Rows
from dualsvm.selection.left_out import left_out, require_spare_rows
from dualsvm.selection.scoring import Scorer, score_reader

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class LeaveOneOut:
    """What the model says of each row when it is fitted without that row. Arrays are in the input's order.

    Attributes:
        decision: What ``decision_function`` gives, or for regression ``predict``.
        predictions: What ``predict`` gives.
        score: Their accuracy or R², with ``sample_weight``. For a one-class model, the share of inliers.
        target: y, or None for a one-class model.
        contradiction: How strongly the other rows speak against this one. For classes it is −y f(x), in the worst
            pair of the row's class, and above 0 if that pair gets the row wrong. For regression it is |y − f(x)|,
            and for a one-class model −f(x).
        alpha: The row's α in the fit of all rows, summed over class pairs.
        move: ‖w − w without the row‖ in the kernel's feature space, with all class pairs' w end to end.
        solves: How many programs had to be solved, beside the full fit.
        certified: Whether all of them were certified, and the full fit too.
    """

    decision: Floats
    predictions: Any
    score: float
    target: Any
    contradiction: Floats
    alpha: Floats
    move: Floats
    solves: int
    certified: bool

    @property
    def ranking(self) -> Ints:
        """The rows' positions, with the most contradicted first."""
        return np.argsort(-self.contradiction, kind="stable")

    def to_frame(self) -> pd.DataFrame:
        """A line for each row, in the input's order. ``sort_values("rank")`` puts the most contradicted first."""
        with loading:
            import pandas as pd

        columns = {
            "target": self.target,
            "prediction": self.predictions,
            "decision": self.decision if self.decision.ndim == 1 else None,
            "contradiction": self.contradiction,
            "alpha": self.alpha,
            "move": self.move,
            "rank": np.argsort(self.ranking) + 1,
        }
        return pd.DataFrame({name: each for name, each in columns.items() if each is not None}).rename_axis(
            "row"
        )

    def __repr__(self) -> str:
        top = self.to_frame().iloc[self.ranking[:10]].to_string(float_format="{:.4g}".format)
        return (
            f"Leave-one-out score {self.score:.6g} on {len(self.alpha):,} rows. The most contradicted:\n{top}"
        )


def leave_one_out(
    estimator: BaseSVM,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    sensitive: Any = None,
    n_jobs: int | None = None,
) -> LeaveOneOut:
    """Each row's decision value under the model that is fitted without it, as that many refits would give.

    γ and the class weights stay at their values for all rows. A row's whole weight is left out.

    Args:
        estimator: One of dualsvm's estimators. It is not changed. Its ``time_limit`` holds for each row.
        X: The rows.
        y: The targets.
        sample_weight: As for ``fit``.
        sensitive: As for ``fit``.
        n_jobs: How many workers joblib uses. The compiled solver uses all cores without it.
    """
    if not isinstance(estimator, BaseSVM):
        kind = f"{type(estimator).__module__}.{type(estimator).__name__}"
        raise InputError(
            f"leave_one_out needs one of dualsvm's models, such as dualsvm.SVC, and got {kind}. "
            "For a Pipeline, transform X first; for a search, give its best_estimator_."
        )
    rows = Rows.checked(clone(estimator), X, y, sample_weight, sensitive)
    model, training = rows.model, rows.training
    scores, moves, solves, failures = left_out_scores(model, training, n_jobs)
    if failures:
        message = f"{len(failures):,} of the fits that leave out a row are not certified: {failures[0]}."
        warn_caller(message, ConvergenceWarning)
    reader, task = score_reader(model, training), model.spec.task
    predictions = reader.predict(scores)
    if task == "none":
        score, against = np.average(predictions > 0, weights=rows.weight), -scores[:, 0]
    else:
        score = Scorer.checked(None, model, training)(reader, scores, rows.y, rows.weight)
        against = np.abs(rows.y - predictions) if task == "regression" else -_margins(scores, training)
    assert model.record_ is not None
    return LeaveOneOut(
        predictions if task == "regression" else reader.decision_function(scores),
        predictions,
        float(score),
        None if task == "none" else rows.y,
        against,
        model.record_.alpha.sum(axis=0),
        moves,
        solves,
        not failures,
    )


def left_out_scores(
    model: BaseSVM, training: Training, n_jobs: int | None
) -> tuple[Floats, Floats, int, list[str | None]]:
    """Fit ``model``, and leave out each row.

    Returns:
        The scores with a column for each problem, each row's move in w, the number of solves, and the reason of
        each certificate that failed.
    """
    require_spare_rows(training)
    solved, changes = left_out(model, training, n_jobs)
    model.decision_, model.record_ = decision, record = assembled(training, solved, model.spec.is_linear)
    scores, squared_moves = np.array(decision.scores(training.X)), np.zeros(len(training.y))
    for each in changes:
        scores[each.row, each.problem] += decision.sign * each.score
        np.add.at(squared_moves, each.row, each.squared_move)
    doubtful = [record.certificate, *(certificate for each in changes for certificate in each.unproven)]
    reasons = [certificate.reason for certificate in doubtful if not certificate.certified]
    return scores, np.sqrt(squared_moves), sum(len(each.row) for each in changes), reasons


def _margins(scores: Floats, training: Training) -> Floats:
    """Each row's least margin over the problems that hold it. A row of a class without weight has none."""
    count, y = len(training.classes), training.y
    if training.against_rest:
        own, favoured = scores, np.arange(count) == y[:, None]
    else:
        is_second = np.arange(count - 1) < y[:, None]
        own = np.take_along_axis(scores, pairs_of_class(count)[y], axis=1)
        favoured = is_second if count == 2 else ~is_second
    return np.where(y >= 0, np.where(favoured, own, -own).min(axis=1), np.nan)
