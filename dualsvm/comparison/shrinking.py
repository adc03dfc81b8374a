"""A disagreement cut down to a small case, by delta debugging (Zeller and Hildebrandt) on rows and columns."""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing

from dualsvm._util.arrays import Ints
from dualsvm.comparison.bug_report import write_bug_report
from dualsvm.comparison.plan import Plan
from dualsvm.comparison.problem_report import ProblemReport
from dualsvm.comparison.results import Report
from dualsvm.comparison.runner import compare_entries, entries
from dualsvm.errors import InputError

MOST_TRIALS = 400
MOST_SECONDS = 300.0
"""No trial starts after this long. Both limits are for one backend."""


def shrink(
    report: Report, folder: str | os.PathLike[str], show: Callable[[str], None] | None = None
) -> list[str]:
    """For each backend that ``report`` blames, write a small case that still blames it, and a script to run it.

    Args:
        report: From ``compare``.
        folder: Where the files go. It is made if it is needed.
        show: Takes a line of progress now and then.

    Returns:
        A line for each backend, which says how far its case shrank and names the script.
    """
    failures = [each for each in report.problems if each.verdict == "disagree"]
    lines = []
    for name in dict.fromkeys(name for each in failures for name in each.blamed):
        first = min((each for each in failures if name in each.blamed), key=_size)
        small = first
        if first.study.estimator is not None:  # A program that was built by hand has no rows to cut.
            small = _Shrinker(first, name, report.plan, show).smallest()
        command = write_bug_report(small, name, report.plan, Path(folder))
        size = (
            f"kept at {_shape(first)}" if small is first else f"cut from {_shape(first)} to {_shape(small)}"
        )
        lines.append(f"{name}: {size}. Run {command}")
    return lines


class _Shrinker:
    """Holds the smallest case so far on which the backend is blamed, with the status that it first had."""

    def __init__(
        self, first: ProblemReport, name: str, plan: Plan, show: Callable[[str], None] | None
    ) -> None:
        self.first = self.best = first
        self._name, self._plan, self._show = name, replace(plan, n_jobs=1), show
        self._trials, self._deadline = 0, time.monotonic() + MOST_SECONDS
        witnesses = [each for each, run in first.backends.items() if run.correct and each not in first.blamed]
        self._backends = [name, *sorted(witnesses, key=lambda each: first.backends[each].log.calls)[:1]]
        X, kernel = first.study.X, first.problem.kernel
        is_matrix = kernel.reads_features or kernel.is_precomputed
        self._X = (
            X.tocsr() if sparse.issparse(X) else np.asarray(X) if is_matrix and isinstance(X, list) else X
        )
        self._kept: list[Ints] = [np.arange(first.problem.n_samples)]
        if kernel.reads_features:
            self._kept.append(np.arange(self._X.shape[1]))

    def smallest(self) -> ProblemReport:
        if len(self.first.problem.rows) < len(self._kept[0]):
            self._try(0, self.first.problem.rows)
        while any([self._cut(axis) for axis in range(len(self._kept))]):  # noqa: C419 (every axis gets its turn)
            pass
        return self.best

    def _cut(self, axis: int) -> bool:
        """Drop halves, then quarters, down to single rows or columns. True if any could go."""
        size = before = len(self._kept[axis])
        while size > 1:
            size = (min(size, len(self._kept[axis])) + 1) // 2
            # In the file's order, half of the rows is often a whole class.
            order = np.random.default_rng(0).permutation(self._kept[axis])
            for start in range(0, len(order), size):
                if self._trials >= MOST_TRIALS or time.monotonic() > self._deadline:
                    return False
                if len(rest := np.setdiff1d(self._kept[axis], order[start : start + size])):
                    self._try(axis, rest)
        return len(self._kept[axis]) < before

    def _try(self, axis: int, rest: Ints) -> None:
        kept = [rest if each == axis else own for each, own in enumerate(self._kept)]
        self._trials += 1
        if self._show:
            self._show(f"shrinking {self._name}'s case: {_shape(self.best)}, trial {self._trials}")
        study, rows = self.first.study, kept[0]
        X, names = _safe_indexing(self._X, rows), study.feature_names
        if self.first.problem.kernel.is_precomputed:
            X = _safe_indexing(X, rows, axis=1)
        elif len(kept) > 1:
            X = _safe_indexing(X, kept[1], axis=1)
            names = None if names is None else [names[j] for j in kept[1].tolist()]
        fit_params = {key: _of_rows(values, rows) for key, values in study.fit_params.items()}
        study = replace(study, X=X, y=_of_rows(study.y, rows), fit_params=fit_params, feature_names=names)
        try:
            problems = [
                replace(each, settings={name: each.settings[name] for name in self._backends})
                for each in entries(study, self._plan)
            ]
        except InputError:  # Such as a class with no rows left, or a constraint on a column that has gone.
            return
        status = self.first.backends[self._name].status
        for each in compare_entries(problems, self._plan).problems:
            if each.blamed == (self._name,) and each.backends[self._name].status == status:
                self.best, self._kept = each, kept


def _of_rows(values: Any, rows: Ints) -> Any:
    return np.asarray(values)[rows] if np.ndim(values) else values


def _size(report: ProblemReport) -> int:
    return len(report.problem.program)


def _shape(report: ProblemReport) -> str:
    if not report.problem.kernel.reads_features:
        return f"{len(report.problem.rows):,} rows"
    return f"{len(report.problem.rows):,} × {np.shape(report.study.X)[1]:,}"
