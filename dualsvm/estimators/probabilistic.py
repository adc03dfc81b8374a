"""The ``probability`` parameter of the classifiers that set one class against another."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from dualsvm._util.arrays import Floats
from dualsvm.estimators.base import BaseSVM
from dualsvm.estimators.batches import ProblemSet
from dualsvm.estimators.declarations import require_fitted, with_parameters
from dualsvm.estimators.held_out import NO_FOLD, held_out_scores, stratified_folds
from dualsvm.estimators.lazy import lazy_for_dask
from dualsvm.estimators.probability import fit_sigmoids
from dualsvm.estimators.record import Solved
from dualsvm.estimators.typed_bases import available_if
from dualsvm.problem.batch import Batch
from dualsvm.solve.result import Results
from dualsvm.solve.settings import Settings


def _wants_probabilities(model: "Probabilistic") -> bool:
    """scikit-learn's own default is the word ``"deprecated"``, which arrives here with its ``get_params()``."""
    return bool(model.probability) and not isinstance(model.probability, str)


def _has_probabilities(model: "Probabilistic") -> bool:
    if not _wants_probabilities(model):
        raise AttributeError("predict_proba is not available when probability=False")
    return True


@with_parameters
class Probabilistic(BaseSVM):
    """A classifier that can fit Platt's sigmoid to each pair's held-out scores."""

    probability: bool = False

    @property
    def probA_(self) -> Floats:
        """Each pair's slope A, with the sign that scikit-learn and LIBSVM give it. Empty without ``probability``."""
        return self._sigmoids()[:, 0]

    @property
    def probB_(self) -> Floats:
        """Each pair's offset B."""
        return self._sigmoids()[:, 1]

    @available_if(_has_probabilities)
    @lazy_for_dask
    def predict_proba(self, X: Any) -> Floats:
        """The probability of each of ``classes_``. Near the boundary, the likeliest may not be ``predict``'s."""
        if not len(self._sigmoids()):
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False. Call fit again."
            )
        return self.decision_.probabilities(self._rows(X))

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of ``predict_proba``."""
        logarithms: Floats = np.log(self.predict_proba(X))
        return logarithms

    def _sigmoids(self) -> Floats:
        sigmoids = require_fitted(self)["decision_"].sigmoids
        return np.empty((0, 2)) if sigmoids is None else sigmoids

    def _intercepts_and_margins(self, batch: Batch, multipliers: Floats) -> tuple[Floats, Floats]:
        """For each program, b and the margin by which the model divides its scores."""
        return multipliers.sum(axis=1), np.ones(len(batch))

    def _calibrated(
        self, solved: Solved, problem_set: ProblemSet, batch: Batch, found: Results, settings: Settings
    ) -> Solved:
        if not _wants_probabilities(self):
            return solved
        variables, training = batch.variables, problem_set.training
        count = len(variables) - variables.sides
        rows = problem_set.rows[variables.point[:count]]
        fold = np.append(stratified_folds(training, settings.seed)[rows], np.full(variables.sides, NO_FOLD))
        scores, unproven = held_out_scores(
            batch, found.solutions, fold, settings, self._intercepts_and_margins
        )
        # Class weights move the boundary, and say nothing of how often a class occurs, so they do not count here.
        sigmoids = fit_sigmoids(
            -scores[:count],
            variables.sign[:count] < 0,
            training.row_weight[rows],
            batch.starts.clip(max=count),
        )
        return replace(solved, sigmoids=sigmoids, unproven_folds=unproven)
