"""From solved problems to a fitted model: its ``DecisionFunction`` and its ``FitRecord``, and their pickled form.

A model has a problem for each pair of classes or, in one-vs-rest, for each class, and otherwise a single one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import chain
from math import inf
from operator import attrgetter
from typing import Any, Self

import numpy as np
from scipy import sparse

from dualsvm._util import EPS, Floats, Ints, Matrix
from dualsvm.errors import InputError
from dualsvm.estimators.decision import DecisionFunction, score_resolution
from dualsvm.estimators.pairs import reported_sign, sides_of_pairs
from dualsvm.estimators.problems import Problem
from dualsvm.estimators.training import Training
from dualsvm.matrices import column_range
from dualsvm.problem import Batch, Certificate, Certificates, Solutions
from dualsvm.problem.kernels import KERNELS, CallableKernel, GivenRows, as_given
from dualsvm.solve import Attempt, Results

PICKLE_VERSION = 3
"""The version of ``to_plain``'s result. A new field with a default needs no new version."""
_EDITED = "the model's coefficients were changed after the fit"
_FEW_WEIGHTS = 2**20
"""A linear-kernel model stores w for every class pair if that takes at most this many entries (8 MB).

It may store more if the training data has more entries than this: see ``keeps_w``.
"""


@dataclass(frozen=True, eq=False)
class FitRecord:
    """The results of a fit that predicting does not need. The estimator shows most of them as ``<field>_``.

    Attributes:
        alpha: A matrix with a column for each training row, and a row for each problem or two for regression.
            A fit makes it sparse; a stored model may have it dense.
        certificates: One for each problem. The sequence may build each only when it is asked for.
        backend: The solver that answered the most problems.
        attempts: Every solver that was tried, over all problems.
        n_iter: The solver's iterations: an array with an entry for each problem of a classifier, and otherwise a
            number.
        unrefined: None if every problem is at its canonical optimum, the one that all backends give. Otherwise the
            first reason why one is not.
        shadow_prices: For each of the user's constraints, how much the objective falls per unit that it is relaxed.
        shape_fit: The shape of the training X.
        epsilon: For ν-SVR, half of the width of the tube that the fit chose.
        column_exponents: For a model that keeps no support vectors, each feature's largest magnitude on a sample of
            them, as the exponent of a power of two. An exported model is tested on made-up rows of this scale.
        score_range: For such a model, the least and the greatest score of that sample.
    """

    alpha: Matrix
    certificates: Sequence[Certificate]
    backend: str
    attempts: Sequence[Attempt]
    n_iter: Any
    unrefined: str | None
    shadow_prices: list[Any]
    shape_fit: tuple[int, ...]
    class_weight: Floats | None = None
    epsilon: float | None = None
    column_exponents: Ints | None = None
    score_range: Floats | None = None

    def with_scale_of(self, X: Matrix, rows: Ints, decision: DecisionFunction) -> Self:
        """This record with ``column_exponents`` and ``score_range``, from a sample of the support vectors ``X[rows]``.

        Only magnitudes are kept, so that the record reveals no training row's values.
        """
        if not (len(rows) and (isinstance(X, np.ndarray) or sparse.issparse(X))):  # X may be on a cluster.
            return self
        sample = X[rows[:: len(rows) // 200 + 1]]
        largest = column_range(abs(sample))[1]
        scores, exponents = decision.raw_scores(sample), np.frexp(largest)[1].astype(np.int16)
        return replace(self, column_exponents=exponents, score_range=np.array([scores.min(), scores.max()]))

    @cached_property
    def certificate(self) -> Certificate:
        if isinstance(self.certificates, Certificates):
            return self.certificates[self.certificates.worst]
        return max(self.certificates, key=lambda certificate: certificate.badness)

    def after_edit(self) -> Self:
        """This record for a model whose coefficients were edited: every certificate fails, and says so.

        Only the certificates' dual values are kept, since they are still lower bounds on the optimum.
        """
        duals = [each.dual for each in self.certificates]
        void = [Certificate(inf, dual, inf, inf, inf, inf, False, reason=_EDITED) for dual in duals]
        return replace(self, certificates=void, unrefined=_EDITED)


FIELDS = [each.name for kind in (DecisionFunction, FitRecord) for each in fields(kind)]


def from_fields(values: Mapping[str, Any]) -> tuple[DecisionFunction, FitRecord | None]:
    """The decision function and the record from their stored fields. A missing field gets its default."""

    def built(kind: Any) -> Any:
        return kind(**{each.name: values[each.name] for each in fields(kind) if each.name in values})

    return built(DecisionFunction), built(FitRecord) if "certificates" in values else None


def to_plain(decision: DecisionFunction, record: FitRecord | None) -> dict[str, Any]:
    """The fields of ``decision`` and ``record`` for a pickle, with no instance of an internal class among them."""
    values = {each.name: getattr(own, each.name) for own in (decision, record) if own for each in fields(own)}
    values |= {"version": PICKLE_VERSION, "support_vectors": as_given(decision.vectors_at_hand)}
    # A user's own kernel class is pickled as it is, so that unpickling imports the module that defines it.
    if type(decision.kernel).__module__.startswith("dualsvm."):
        values["kernel"] = decision.kernel.to_dict()
    if record:
        values |= {name: [vars(each) for each in values[name]] for name in ("certificates", "attempts")}
    return values


def from_plain(plain: dict[str, Any]) -> dict[str, Any]:
    """The inverse of ``to_plain``, ready for ``from_fields``."""
    if plain["version"] > PICKLE_VERSION:
        raise InputError("This pickle is from a later version of dualsvm. Upgrade dualsvm to open it.")
    values, vectors = dict(plain), plain["support_vectors"]
    if isinstance(kernel := plain["kernel"], dict):
        parameters = {name: each for name, each in kernel.items() if name != "name"}
        values["kernel"] = KERNELS.get(kernel["name"], CallableKernel)(**parameters)
    if not (vectors is None or isinstance(vectors, np.ndarray) or sparse.issparse(vectors)):
        values["support_vectors"] = GivenRows(vectors)
    if "certificates" in plain:
        values["certificates"] = [Certificate(**each) for each in plain["certificates"]]
        values["attempts"] = [Attempt(**each) for each in plain["attempts"]]
    return values


@dataclass(frozen=True)
class Solved:
    """What a model keeps of some solved problems, in the programs' signs: +1 is a pair's later class, or the rest.

    The first three arrays hold the problems' support vectors end to end, and most other fields have an entry for
    each problem. Only a single problem can have two rows of ``alpha``, side constraints or an ``epsilon``.

    Attributes:
        support: The support vectors' positions in the training data.
        alpha: Their α, with shape (1, support vectors), or (2, support vectors) for the two sides of a regression's
            tube.
        coefficients: Their coefficients in the decision function.
        sizes: The number of support vectors in each problem.
        w: For a linear kernel, each problem's weights. It may be None if they would take too much memory (``keeps_w``).
        b: Each problem's intercept.
        results: The solver's answers, for their certificates, backends and iterations.
        uncertified_folds: How many of the held-out fits behind ``sigmoids`` were not certified.
        sigmoids: Platt's A and B, as a row for each problem.
        resolution: The step to which scores are rounded, or 0 if they are not.
        outliers: For a one-class model, the positions among the support vectors of those that count as outliers even on
            the boundary.
        outlier_norms: K(s, s) for each of those support vectors s.
    """

    support: Ints
    alpha: Floats
    coefficients: Floats
    sizes: Ints
    w: Floats | None
    b: Floats
    results: Results
    resolution: float
    shadow_prices: Sequence[Floats] = ()
    epsilon: float | None = None
    sigmoids: Floats | None = None
    uncertified_folds: int = 0
    outliers: Ints | None = None
    outlier_norms: Floats | None = None

    @classmethod
    def of(cls, batch: Batch, problem: Problem, found: Results) -> Self:
        """Read the solver's answers to ``batch``. ``problem`` ties the batch's variables to the training rows."""
        if problem.joint_classes:
            return cls._of_joint(problem, found)
        solutions, prices = found.solutions, []
        if len(batch) == 1:
            solution = batch.solution(solutions, 0)
            alpha, coefficients = problem.row_alpha(solution), problem.coefficients(solution)
            used = np.flatnonzero(alpha.any(axis=0) | (coefficients != 0))
            support, sizes = problem.rows[used], np.array([len(used)])
            prices = problem.sides.shadow_prices(solution) if problem.sides else []
        else:
            alpha, coefficients = solutions.alpha[None], batch.variables.sign * solutions.alpha
            used = np.flatnonzero(solutions.alpha)
            support = problem.rows[batch.variables.point[used]]
            sizes = np.diff(np.searchsorted(used, batch.starts))
        # Each problem's b is the mean of its equalities' multipliers, or 0 if it has no equality.
        b = solutions.multipliers.sum(axis=1) / max(batch.d.shape[1], 1)
        # A kernel that is only conditionally semidefinite is solved as Kᵢⱼ − aᵢ − aⱼ, with the ``offsets`` a, so b must
        # be converted back to go with K. Such a kernel's batch has one problem, so ``solution`` was set above.
        if problem.offsets is not None:
            b = np.array([problem.reported(solution).b])
        w, b = batch.variables.split_intercept(_without_noise(batch, solutions), b)
        size = batch.sum(solutions.alpha).max() * np.abs(batch.variables.points.diagonal).max()
        resolution = score_resolution(size, np.abs(b).max()) if problem.classes or len(batch) > 1 else 0.0
        # ``alone`` is a single program's full ``Result``. It may hold a large factorisation, which the model must not
        # keep.
        found = replace(found, alone=None) if found.alone else found
        return cls(support, alpha[:, used], coefficients[used], sizes, w, b, found, resolution, prices)

    def by_row(self, count: int) -> Matrix:
        """``coefficients`` as a sparse matrix with a row for each problem, and a column for each of ``count`` rows."""
        layout = self.coefficients, self.support, np.append(0, np.cumsum(self.sizes))
        return sparse.csr_array(layout, (len(self.b), count))

    @classmethod
    def _of_joint(cls, problem: Problem, found: Results) -> Self:
        """Crammer and Singer's answer, in the layout and signs of one class against the rest.

        Each class gets the α of the other classes' rows' margin constraints against it, and a copy of the program's one
        certificate. With three or more classes w is negated, because ``assembled`` negates one-vs-rest answers. As in
        scikit-learn, two classes have a single score, which is the second's less the first's.
        """
        count, program, constant = problem.joint_classes, problem.program, problem.constant
        w = np.reshape(np.asarray(found.solutions.w), (count, -1))
        alpha = (found.solutions.alpha * -program.p).reshape(count, -1)
        w, alpha = (w[1:] - w[:1], alpha.sum(axis=0, keepdims=True)) if count == 2 else (-w, alpha)
        w, b = (w[:, :-1], constant * w[:, -1]) if constant else (w, np.zeros(len(w)))
        (each, used), times = np.nonzero(alpha), len(w)
        resolution = score_resolution(alpha.sum() * program.points.diagonal.max(), np.abs(b).max())
        certificates, iterations = [found.certificates[0]] * times, found.iterations.repeat(times)
        found = replace(found, certificates=certificates, iterations=iterations, alone=None)
        alpha, sizes = alpha[each, used], np.bincount(each, minlength=times)
        return cls(problem.rows[used], alpha[None], alpha, sizes, w, b, found, resolution)


def _without_noise(batch: Batch, solutions: Solutions) -> Floats | None:
    """w, with exactly 0 for each weight that is only the rounding error of Σ αᵢ yᵢ xᵢ and moves no score.

    Otherwise feature selection would rank that noise, and a constant model would not be seen to be one.
    """
    w, linear = solutions.w, batch.variables.linear
    if w is None or linear is None:
        return w
    reach = linear.reach
    # ``score_scale`` comes from p, and is 0 for ν-SVC and the one-class SVM. Their multipliers give the scale instead.
    scale = batch.scale_summary.score_scale or np.abs(solutions.multipliers).max(initial=0)
    problem, column = np.nonzero((np.abs(w) * reach <= 1e-12 * scale) & (w != 0))
    error = 1e4 * EPS * batch.sum(solutions.alpha)[problem] * reach[column]
    w, is_noise = w.copy() if len(column) else w, np.abs(w[problem, column]) <= error
    w[problem[is_noise], column[is_noise]] = 0.0
    return w


def keeps_w(training: Training) -> bool:
    """Whether the kernel is linear and the model stores w for every problem.

    With many class pairs, those weights can take far more memory than the data, and are then not stored.
    """
    problems, X = len(training.parts), training.X
    is_few = problems == 1 or training.against_rest or problems * X.shape[-1] <= max(_FEW_WEIGHTS, X.size)
    return training.kernel.is_linear and is_few


def assembled(training: Training, solved: list[Solved], only_w: bool) -> tuple[DecisionFunction, FitRecord]:
    """The fitted model from ``solved``, the answers to its problems in the order of ``training.parts``.

    With ``only_w``, which is for ``LinearSVC`` and ``LinearSVR``, the model keeps neither the support vectors' rows nor
    their coefficients.
    """

    def joined(name: str) -> Any:
        first, *others = values = list(map(attrgetter(name), solved))
        if not others or first is None:
            return first
        return np.concatenate(values) if isinstance(first, np.ndarray) else list(chain(*values))

    rows, sizes = joined("support"), joined("sizes")
    iterations = joined("results.iterations").clip(1, 2**31 - 1).astype(np.int32)
    prices = zip(*(each.shadow_prices for each in solved), strict=True)
    backends = joined("results.backends")
    record = FitRecord(
        alpha=_alpha(solved, rows, sizes, training.X.shape[0]),
        certificates=joined("results.certificates"),
        backend=max(dict.fromkeys(backends), key=backends.count),
        attempts=list(chain.from_iterable(joined("results.attempts"))),
        n_iter=iterations.item() if training.classes is None else iterations,
        unrefined=next(filter(None, joined("results.unrefined")), None),
        shadow_prices=[each[0][()] if len(each) == 1 else np.array(each) for each in prices],
        shape_fit=training.X.shape,
        class_weight=training.class_weight,
        epsilon=solved[0].epsilon,
    )
    sign, kernel = reported_sign(len(sizes)), training.kernel
    own_w = [each.w for each in solved if each.w is not None]
    support, n_support = _support(training, rows)
    if only_w:
        support, dual_coef, vectors = np.sort(support), np.empty((0, 0)), None
    else:
        dual_coef = _dual_coef(training, support, rows, sizes, sign * joined("coefficients"))
        vectors = np.empty((0, 0)) if kernel.is_precomputed else training.X[support]
    decision = DecisionFunction(
        kernel,
        sign * joined("b") + 0.0,  # Adding zero turns −0 into 0.
        dual_coef,
        n_support,
        vectors,
        support,
        coef=sign * joined("w") + 0.0 if len(own_w) == len(solved) else None,
        classes=training.classes,
        sparse=sparse.issparse(training.X) and kernel.reads_features and not only_w,
        sigmoids=joined("sigmoids"),
        resolution=max(each.resolution for each in solved),
        outliers=solved[0].outliers,
        outlier_norms=solved[0].outlier_norms,
    )
    if own_w and decision.coef is None:
        # The solver returned w only for the problems where summing it from the support vectors would lose digits. The
        # other problems' w is summed here, so that ``coef`` is complete.
        coef: Any = decision.weights
        has_w = np.repeat([each.w is not None for each in solved], [len(each.b) for each in solved])
        coef[has_w] = sign * np.vstack(own_w) + 0.0
        decision = replace(decision, coef=coef)
    return decision, record


def _support(training: Training, rows: Ints) -> tuple[Ints, Ints]:
    """The distinct ``rows``, class by class, and their number in each class."""
    if training.classes is None:
        return rows.astype(np.int32), np.array([len(rows)], np.int32)
    # A mask and 32-bit indices save memory, since a fit on Dask may bring millions of support vectors to the client.
    is_support = np.zeros(len(training.y), dtype=bool)
    is_support[rows] = True
    support = np.flatnonzero(is_support).astype(np.int32)
    classes = training.y[support]
    sizes = np.bincount(classes, minlength=len(training.classes))
    return support[np.argsort(classes, kind="stable")], sizes.astype(np.int32)


def _dual_coef(training: Training, support: Ints, rows: Ints, sizes: Ints, coefficients: Floats) -> Floats:
    """The coefficients in LIBSVM's layout: a column for each of ``support``, and a row for each other class.

    ``rows`` and ``coefficients`` hold the problems' support vectors end to end, and ``sizes`` how many each problem
    has.
    """
    if training.classes is None:
        return coefficients[None, :]
    count, column = len(training.classes), np.empty(len(training.y), dtype=np.int32)
    column[support] = np.arange(len(support), dtype=np.int32)
    first, second = np.repeat(sides_of_pairs(count), sizes, axis=1)
    dual_coef = np.zeros((count - 1, len(support)))
    dual_coef[np.where(training.y[rows] == first, second - 1, first), column[rows]] = coefficients
    return dual_coef


def _alpha(solved: list[Solved], rows: Ints, sizes: Ints, count: int) -> Matrix:
    """``FitRecord.alpha`` for ``count`` training rows."""
    copies, values = len(solved[0].alpha), np.concatenate([each.alpha.ravel() for each in solved])
    sizes, columns = sizes.repeat(copies), np.concatenate([rows] * copies)
    starts = np.append(0, np.cumsum(sizes)).astype(np.int32 if len(values) < 2**31 else np.int64)
    return sparse.csr_array((values, columns, starts), (len(sizes), count))
