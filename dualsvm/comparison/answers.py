"""A fitted model's coefficients, read as solutions of its quadratic programs.

A problem is one program with its training rows: a classifier has one for each pair of classes, or for each class
against the rest. A program minimises ½ αᵀQα + pᵀα subject to Aα = d and 0 ≤ α ≤ u, so ``len(program.d)`` is its number
of equalities. ν-SVC and ν-SVR have two, and Crammer–Singer one for each row. Other models have one, whose multiplier is
the intercept b, or none if b is absent or is the weight of a constant feature.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr
from sklearn.base import is_classifier

from dualsvm._util import Floats, Ints, Matrix
from dualsvm.errors import InputError
from dualsvm.estimators import BaseSVM, Problem, by_pair, input_errors, reported_sign
from dualsvm.matrices import dense
from dualsvm.problem import Batch, ExtendedOperator, Program, Solution, kernel_class
from dualsvm.solve import Settings, solve


def answers_of_model(model: Any, support: Ints, problems: list[Problem]) -> list[Solution]:
    """Each problem's solution, from ``dual_coef_`` and ``intercept_``. ``support`` is each support vector's row."""
    classes = model.classes_.tolist() if is_classifier(model) else [None, None]
    places = {pair: place for place, pair in enumerate(combinations(classes, 2))}
    found = {each for problem in problems for each in problem.classes or ()}
    if found and found != set(classes):
        raise other_data(f"the classes {classes[:20]}", sorted(found)[:20])
    pairs = by_pair(dense(model.dual_coef_), model.n_support_)
    weights = dense(model.coef_) if kernel_class(model.kernel).is_linear else None
    answers = []
    for problem in problems:
        pair = problem.classes or (None, None)
        place = places[pair if pair in places else pair[::-1]]
        sign = reported_sign(len(places)) * (1.0 if pair in places else -1.0)
        own = pairs[[place]]
        signed = _of_rows(problem, sign * np.bincount(support[own.indices], own.data, problem.n_samples))
        w = None if weights is None else sign * weights[place]
        alpha = _split(problem, signed)
        if problem.sides is not None:
            alpha = _with_sides(model, problem, place, signed, support, w)
        answers.append(_answer(problem.program, alpha, sign * float(model.intercept_[place]), w))
    return answers


def bare_answers(problems: list[Problem], alpha: Any, b: Any, w: Any) -> list[Solution]:
    """Each problem's solution, from arrays with the shapes and signs of ``alpha_``, ``intercept_`` and ``coef_``."""
    first, count = problems[0], len(problems)
    if first.sides is not None:
        raise InputError("Bare α and b say nothing of side constraints. Audit the fitted model.")
    if w is not None and first.program.linear is None:
        raise InputError("Only a linear kernel has a w. Leave it out, or set kernel='linear'.")
    alphas = _shaped(alpha, "alpha", count, len(first.program) // len(first.rows), first.n_samples)
    linear, sign = first.program.linear, reported_sign(count)
    intercepts = sign * _shaped(b, "b", count)
    weights = [None] * count if w is None or linear is None else sign * _shaped(w, "w", count, linear.width)
    return [
        _answer(problem.program, _of_rows(problem, own).ravel(), intercept, weight)
        for problem, own, intercept, weight in zip(problems, alphas, intercepts, weights, strict=True)
    ]


def _shaped(values: Any, name: str, *shape: int) -> Floats:
    with input_errors():
        array = np.asarray(dense(values) if sparse.issparse(values) else values, dtype=np.float64)
    wanted = tuple(size for size in shape if size != 1)
    if array.squeeze().shape != wanted:
        raise InputError(f"{name} must have the shape {wanted}, and it has {array.shape}.")
    return array.reshape(shape)


def _of_rows(problem: Problem, values: Any) -> Floats:
    """The columns of ``values`` for the training rows that ``problem`` uses. Raises unless the others are zero."""
    own: Floats = values[..., problem.rows]
    if np.count_nonzero(own) < np.count_nonzero(values):
        raise InputError("A row of another class or of no weight has an α. Give the training y and weights.")
    return own


def _split(problem: Problem, signed: Floats) -> Floats:
    """The training rows' α, from each row's dual coefficient ``signed``: yα for a classifier, α − α* for regression."""
    program = problem.program
    if len(program) - program.sides == len(signed):
        return program.sign[: len(signed)] * signed
    alpha = np.maximum([signed, -signed], 0.0)
    if len(program.d) == 2:
        # Two equalities mean ν-SVR, whose α and α* must each sum to d[0]. If its tube has no width, a row's α and α*
        # can both be positive, and the model keeps only their difference. So what the sum lacks is added to both,
        # shared among the rows in proportion to their room below the upper bound.
        room, lack = np.maximum(program.u[: len(signed)] - np.abs(signed), 0), program.d[0] - alpha[0].sum()
        if 0 < lack <= room.sum():
            alpha += room * (lack / room.sum())
    return np.asarray(alpha.ravel())


def _with_sides(model: Any, problem: Problem, place: int, signed: Floats, support: Ints, w: Any) -> Floats:
    """The training rows' α, followed by the multipliers of the user's linear constraints on w (side constraints).

    ``place`` is the problem's position in ``intercept_``. A constraint with a lower and an upper limit has two
    multipliers, but the model keeps one shadow price, which gives the size of the one that binds. Which one that is
    follows from ``rest``, the part of w that the rows' α do not account for.
    """
    program, sides, alpha = problem.program, problem.sides, _split(problem, signed)
    assert sides is not None
    several = len(model.intercept_) > 1
    prices = np.concatenate([np.ravel(each[place] if several else each) for each in model.shadow_prices_])
    multipliers = prices[sides.entry] / sides.factors
    # With a kernel that is not linear, ``signed`` includes the constraints' contribution to w. So the rows' own α is
    # read from the record of the fit.
    if isinstance(program.points, ExtendedOperator):
        spread = np.zeros((model.record_.alpha.shape[0], problem.n_samples))
        spread[:, support] = dense(model.record_.alpha[:, model.support_])
        alpha = _of_rows(problem, spread).ravel()
        directions = program.points.combinations
        rest = signed - problem.coefficients(Solution(np.r_[alpha, 0 * multipliers], np.zeros(0)))
    elif program.linear is not None and w is not None:
        directions = program.linear.X[len(problem.rows) :]
        rest = w - np.asarray(program.weights(np.r_[alpha, 0 * multipliers]))
    two_sided = np.bincount(sides.entry)[sides.entry] > 1
    if len(active := np.flatnonzero(multipliers)):
        # A constraint's two limits have opposite directions. So when ``rest`` is fitted by the directions, the limit
        # that binds gets a positive coefficient, and the other a negative one.
        least = lsqr(directions[active].T, rest, atol=0, btol=0)[0]
        multipliers[active[(least < 0) & two_sided[active]]] = 0.0
    return np.asarray(np.r_[alpha, multipliers])


def _answer(program: Program, alpha: Floats, b: float, w: Floats | None) -> Solution:
    """The program's solution, with its equalities' multipliers, from a model's α, intercept and weights."""
    if len(program.d) < 2:
        if b and not len(program.d):
            raise InputError(f"The model has fit_intercept=False, and b is {b:g}. It must be 0.")
        return Solution(alpha, np.full(len(program.d), b), w)
    # Two equalities mean a ν model, and p = 0 then picks out ν-SVC, since ν-SVR's p holds the targets. A fitted ν-SVC
    # has α, b and w divided by its margin ρ. In the program, each equality makes one class's α sum to d[0], so the
    # two classes give Σα = 2 d[0]. The ratio of that to the model's Σα is ρ, and ``scale`` undoes the division.
    scale = 2 * program.d[0] / alpha.sum() if not program.p.any() and alpha.sum() > 0 else 1.0
    scaled = Solution(scale * alpha, np.full(2, scale * b), None if w is None else scale * w)
    return _at_best_width(program, scaled)


def _at_best_width(program: Program, solution: Solution) -> Solution:
    """``solution``, whose two multipliers are both b, with them moved to b + h and b − h for the best h.

    h is ν-SVR's ε or ν-SVC's −ρ, which ``dual_coef_`` and ``intercept_`` do not give. At fixed w and b, the primal
    depends on h as 2 d[0] h + Σ u max(breach − h, 0). That is least at the h where the bounds u of the variables with a
    greater breach sum to 2 d[0].
    """
    breach = -program.reduced_gradient(program.scores(solution.alpha, solution.w), solution.multipliers)
    order = np.argsort(-breach)
    place = min(int(np.searchsorted(np.cumsum(program.u[order]), 2 * program.d[0])), len(order) - 1)
    return replace(solution, multipliers=solution.multipliers + breach[order[place]] * np.array([1.0, -1.0]))


def primal_answers(model: Any, problems: list[Problem], limits: Settings) -> list[Solution]:
    """Solutions for a model that is judged by its w and b alone, with a nearly optimal α that dualsvm solves for.

    Any feasible dual point bounds the optimum from below, so the gap bounds the error in the model's primal value.
    """
    seconds = limits.time_limit and limits.time_limit / len(problems)
    settings = Settings(tol=min(limits.tol / 10, 1e-6), time_limit=seconds)
    answers = []
    for problem, w, b in zip(problems, *weights_and_intercepts(model, problems), strict=True):
        program = problem.program
        found = solve(batch := Batch.of(program), settings).result(batch, 0).solution
        multipliers = np.full(len(program.d), b)
        # Crammer–Singer's program has an equality for each training row, whose multiplier is that row's loss at w.
        if problem.joint_classes:
            multipliers = program.over_equalities(np.maximum, -program.scores(found.alpha, w) - program.p)
        answers.append(replace(found, multipliers=multipliers, w=w))
    return answers


def weights_and_intercepts(model: Any, problems: Sequence[Problem]) -> tuple[Floats, Floats]:
    """A linear model's w (a row for each problem) and b, with the signs that the programs use.

    If the program stands in for the intercept with a constant feature, w ends with that feature's weight.
    Crammer–Singer has a single problem, whose w is the classes' weight vectors end to end, and whose b is zero.
    """
    w, first, count = np.atleast_2d(dense(model.coef_)), problems[0], problems[0].joint_classes
    b, constant = np.broadcast_to(model.intercept_, len(w)), first.constant or first.program.intercept_scaling
    assert first.program.linear is not None
    if w.shape[1] != (width := first.program.linear.width // (count or 1) - bool(constant)):
        raise other_data(f"{w.shape[1]:,} features", f"{width:,}")
    if len(w) != (count if count > 2 else len(problems)):
        raise InputError("The data has other classes than the model. Give the training data.")
    if b.any() and not getattr(model, "fit_intercept", True):
        raise InputError("The model has an intercept, though fit_intercept is False. Set it as in training.")
    w = np.column_stack([w, b / constant]) if constant else w
    # ``count`` is Crammer–Singer's number of classes, and 0 for other models. With two classes, ``coef_`` holds only
    # the difference of their two weight vectors, which sum to zero.
    if count:
        return np.reshape([-w / 2, w / 2] if count == 2 else w, (1, -1)), np.zeros(1)
    return reported_sign(len(problems)) * w, reported_sign(len(problems)) * b


def other_data(model: str, data: object) -> InputError:
    """The error for data that the model was not trained on. The arguments say what each of the two has."""
    return InputError(f"The model has {model}, and the data {data}. Give the training data.")


def is_from_libsvm_file(model: Any) -> bool:
    """Whether a fitted model came from a LIBSVM file, and so lacks ``support_`` and its training parameters."""
    return not hasattr(model, "support_")


def support_rows(model: Any, X: Matrix, y: Any, weight: Floats) -> Ints:
    """The row of ``X`` that each support vector came from.

    ``support_`` is used if the rows that it names equal the vectors, and otherwise the vectors are looked up by value.
    It is taken on trust if they cannot be compared: the kernel reads no features, or the vectors are on a Dask cluster.
    """
    if not is_from_libsvm_file(model):
        support: Ints = np.asarray(model.support_)
        is_away = isinstance(model, BaseSVM) and model.decision_.vectors_at_hand is None
        if not kernel_class(model.kernel).reads_features or is_away:
            if X.shape[0] != model.shape_fit_[0]:
                raise InputError(f"The model was fitted on {model.shape_fit_[0]:,} rows. Give those.")
            return support
        # scikit-learn numbers its rows after it has dropped those of zero weight.
        for rows in (np.arange(X.shape[0]), np.flatnonzero(weight)):
            if support.max(initial=-1) < len(rows) and _match_rows(rows[support], model, X, y, weight):
                return rows[support]
    return _find_by_value(model, X, y, weight)


def vector_labels(model: Any) -> Any:
    """Each support vector's class, or None if the model has no classes."""
    if not is_classifier(model):
        return None
    # scikit-learn-intelex does not group a binary model's support vectors by class. The second class's vectors are
    # those with a positive coefficient.
    is_second = dense(model.dual_coef_)[0] > 0
    if len(model.classes_) == 2 and not isinstance(model, BaseSVM) and is_second.sum() == model.n_support_[1]:
        return model.classes_[is_second.astype(np.intp)]
    return np.repeat(model.classes_, model.n_support_)


def _match_rows(rows: Ints, model: Any, X: Matrix, y: Any, weight: Floats) -> bool:
    """Whether ``rows`` of the data have nonzero weight, and equal the support vectors in value and in class."""
    labels = vector_labels(model)
    if not weight[rows].all() or (labels is not None and (y[rows] != labels).any()):
        return False
    return not len(rows) or not (sparse.csr_matrix(X[rows]) != sparse.csr_matrix(model.support_vectors_)).nnz


def _find_by_value(model: Any, X: Matrix, y: Any, weight: Floats) -> Ints:
    """The row of each support vector, found by its feature values and its class.

    Each row is matched at most once, so that the copies of a repeated row each keep their own upper bound on α.
    """
    labels, coefficients = vector_labels(model), dense(model.dual_coef_)
    candidates, wanted = defaultdict(list), defaultdict(list)
    for row, key in enumerate(_keys(X, None if labels is None else y)):
        if weight[row] > 0:
            candidates[key].append(row)
    for vector, key in enumerate(_keys(model.support_vectors_, labels)):
        wanted[key].append(vector)
    if lost := [vector for key, vectors in wanted.items() for vector in vectors[len(candidates[key]) :]]:
        raise InputError(
            f"{len(lost):,} of the model's {coefficients.shape[1]:,} support vectors match no row of the data "
            f"(the first is number {min(lost) + 1}). Give the training data, scaled and labelled as it was then. "
            "After a step that encodes its training rows differently, such as TargetEncoder, audit the SVM alone, "
            "on the matrix that it was fitted on."
        )
    # Among equal rows, the greatest coefficient goes to the row with the greatest target in a regression, and to the
    # row with the greatest weight otherwise. A regression's negative coefficients go to the least targets.
    is_regression = labels is None and y is not None
    size, rank = (coefficients[0], y) if is_regression else (np.abs(coefficients).sum(axis=0), weight)
    support = np.empty(len(size), dtype=np.intp)
    for key, vectors in wanted.items():
        rows = sorted(candidates[key], key=rank.__getitem__)
        for place, vector in enumerate(sorted(vectors, key=size.__getitem__)):
            support[vector] = rows[place if size[vector] < 0 else place - len(vectors)]
    return support


def _keys(X: Matrix, labels: Any) -> Iterator[Hashable]:
    """A hashable key for each row: its label, and its values rounded to the eight digits that LIBSVM writes."""
    matrix = sparse.csr_matrix(X, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    values, which = np.unique(matrix.data, return_inverse=True)
    rounded = np.array([float(f"{value:.8g}") for value in values])[which]
    entries = np.column_stack([matrix.indices, rounded])
    for row, (first, last) in enumerate(zip(matrix.indptr[:-1], matrix.indptr[1:], strict=True)):
        yield None if labels is None else labels[row], entries[first:last].tobytes()
