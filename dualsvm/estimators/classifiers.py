"""``SVC`` and ``NuSVC``: classifiers with one problem for each pair of classes, and their probabilities."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import NotFittedError

from dualsvm._util import Floats
from dualsvm.errors import InfeasibleError, InputError, warn_caller
from dualsvm.estimators.base import BaseSVM, Constrained, score_with, takes_dask
from dualsvm.estimators.decision import score_resolution
from dualsvm.estimators.declarations import ClassifierMixin, View, available_if, public, with_parameters
from dualsvm.estimators.fitting import Fit
from dualsvm.estimators.probability import NO_FOLD, calibration_folds, fit_sigmoids, held_out_scores
from dualsvm.estimators.record import Solved
from dualsvm.estimators.specs import MODELS
from dualsvm.estimators.training import Training
from dualsvm.problem import MOST_ROUNDING, Batch, Program
from dualsvm.solve import Result, Settings, is_zero_weight, weight_norm


def _has_probabilities(model: "Probabilistic") -> bool:
    if not model._uses_groups():
        raise AttributeError("predict_proba is not available when probability=False")
    return True


@with_parameters
class Probabilistic(BaseSVM):
    """A classifier that can fit Platt's sigmoid to each pair's held-out scores."""

    probability: bool = False

    @property
    def probA_(self) -> Floats:
        """Each pair's slope A in Platt's sigmoid 1 / (1 + exp(A f + B)), with the sign of scikit-learn and LIBSVM.

        It is empty without ``probability``.
        """
        return self._sigmoids()[:, 0]

    @property
    def probB_(self) -> Floats:
        """Each pair's offset B."""
        return self._sigmoids()[:, 1]

    @available_if(_has_probabilities)
    @takes_dask
    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class, for a model with ``probability=True``.

        The likeliest class need not be the one that ``predict`` gives: near a boundary, and on many rows if
        ``class_weight`` is set, since class weights move the boundary and not the probabilities.

        Args:
            X: The rows, in any form that ``fit`` takes.

        Returns:
            An array of shape (n_samples, n_classes), with the columns in the order of ``classes_``.
        """
        if not len(self._sigmoids()):
            raise NotFittedError("predict_proba is not available when fitted with probability=False. Refit.")
        return self.decision_.probabilities(self._rows(X))

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> Any:
        """The natural logarithm of ``predict_proba(X)``."""
        return np.log(self.predict_proba(X))

    def _sigmoids(self) -> Floats:
        return np.empty((0, 2)) if self.decision_.sigmoids is None else self.decision_.sigmoids

    def _intercepts_and_margins(self, batch: Batch, multipliers: Floats) -> tuple[Floats, Floats]:
        """For each program, its intercept b and the divisor of its scores: 1 for C-SVC, and the margin ρ for ν-SVC."""
        return multipliers.sum(axis=1), np.ones(len(batch))

    def _uses_groups(self) -> bool:
        """Whether ``fit`` has a use for ``groups``, which is whether ``probability`` is on.

        The value ``"deprecated"``, which is the default in scikit-learn's ``get_params``, counts as off.
        """
        return bool(self.probability) and not isinstance(self.probability, str)

    def _begin(self, sensitive: Any, groups: Any) -> dict[str, Any]:
        if groups is not None and not self._uses_groups():  # No error, since a grid may try both values.
            warn_caller("groups has no effect without probability=True, whose folds it is for.")
        return super()._begin(sensitive, groups)

    def _calibrated(self, fit: Fit, settings: Settings) -> Solved:
        """The answers with Platt's sigmoids, fitted to scores from five-fold cross-validation."""
        if not self._uses_groups():
            return fit.solved
        batch, variables, training = fit.batch, fit.batch.variables, fit.problem_set.training
        count = len(variables) - variables.sides
        rows = fit.problem_set.rows[variables.point[:count]]
        fold = np.append(calibration_folds(training, settings.seed)[rows], np.full(variables.sides, NO_FOLD))
        read, is_first = self._intercepts_and_margins, variables.sign[:count] < 0
        scores, uncertified = held_out_scores(batch, fit.results.solutions, fold, settings, read)
        # Class weights move the boundary, and say nothing of how often a class occurs, so they do not count here.
        weight = training.row_weight[rows]
        sigmoids = fit_sigmoids(-scores[:count], is_first, weight, batch.starts.clip(max=count))
        return replace(fit.solved, sigmoids=sigmoids, uncertified_folds=uncertified)


class WithClasses(ClassifierMixin):
    """What ``Classifier`` and ``LinearSVC`` share."""

    classes_ = View[NDArray[Any]]("decision_")
    class_weight_ = View[Floats]("record_")

    def score(self: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of ``predict(X)`` against ``y``, with each row counted by its ``sample_weight``."""
        return score_with("accuracy_score", self.predict(X), y, sample_weight)


@with_parameters
class Classifier(WithClasses, BaseSVM):
    """The base of a model whose task is ``"classes"``."""

    class_weight: Any = None
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    random_state: Any = None
    n_jobs: int | None = None

    @takes_dask
    def decision_function(self, X: Any) -> Floats:
        """The decision values f(x), rounded to 1e-9 or finer so that scores that are equal in theory are equal.

        Args:
            X: The rows, in any form that ``fit`` takes. With ``kernel="precomputed"``, their kernel against the
                training rows.

        Returns:
            For two classes, shape (n_samples,), positive for ``classes_[1]``. For more, shape (n_samples, n_classes)
            with each class's votes or, with ``decision_function_shape="ovo"``, shape (n_samples, n_pairs), positive
            for a pair's first class.
        """
        if len(self.classes_) == 2:
            return self._scores(X)[:, 0]
        if self.decision_function_shape == "ovo":
            return self._scores(X)
        return self.decision_.votes(self._rows(X), with_confidence=True)

    @takes_dask
    def predict(self, X: Any) -> Any:
        """The class of each row, by the votes of the class pairs.

        Ties fall as in LIBSVM: a row exactly on a pair's boundary votes for the later class in ``classes_``, and of
        classes with equal votes the first wins, unless ``break_ties`` is set.

        Args:
            X: The rows, as for ``decision_function``.

        Returns:
            The labels, with shape (n_samples,).
        """
        # Errors come in scikit-learn's order: an unfitted model, then ``break_ties``, then the rows X.
        decision = self.decision_
        if self.break_ties and self.decision_function_shape == "ovo":
            raise InputError("break_ties must be False when decision_function_shape is 'ovo'.")
        if len(decision.classes) == 2:
            return decision.classes.take(decision.raw_scores(self._rows(X))[:, 0] >= -decision.tie_band)
        return decision.classes[decision.votes(self._rows(X), self.break_ties).argmax(axis=1)]


@public
class SVC(Classifier, Probabilistic, Constrained):
    """C-support vector classification, with a certificate of optimality.

    It replaces ``sklearn.svm.SVC``. For each pair of classes it minimises ½‖w‖² + C Σ max(0, 1 − yᵢ f(xᵢ)), where
    f(x) = ⟨w, φ(x)⟩ + b, and the pairs then vote. Scale the features first, in a ``Pipeline``.

    Args:
        C (float): The cost of a unit of loss. A larger C fits the training rows more closely. ``inf`` asks for no loss
            at all, and raises ``InfeasibleError`` if that is impossible. Default: ``1.0``.
        kernel (str | callable): ``"rbf"``, ``"linear"``, ``"poly"``, ``"sigmoid"``, ``"laplacian"``,
            ``"precomputed"``, or a function of two sets of rows that returns their kernel matrix. Default: ``"rbf"``.
        gamma (float | str): The kernel's coefficient γ. ``"scale"`` is 1 / (n_features × X.var()), and ``"auto"`` is 1
            / n_features. Default: ``"scale"``.
        degree (int): The degree of the ``"poly"`` kernel. Default: ``3``.
        coef0 (float): The constant term of the ``"poly"`` and ``"sigmoid"`` kernels. Default: ``0.0``.
        class_weight (dict | str | None): A factor on the weight of each class's rows: ``{label: weight}``, or
            ``"balanced"`` to give all classes the same total weight. Default: ``None``.
        probability (bool): Whether to fit what ``predict_proba`` needs, by five-fold cross-validation. It never changes
            ``predict``. Default: ``False``.
        decision_function_shape (str): With three classes or more, ``"ovr"`` gives a column for each class, and
            ``"ovo"`` one for each pair. Default: ``"ovr"``.
        break_ties (bool): Whether equal votes go to the class with the highest ``decision_function``, and not to the
            first. Default: ``False``.
        fit_intercept (bool): Whether to fit the intercept b. If not, it is 0. Default: ``True``.
        constraints (list | None): Side constraints on w from ``dualsvm.constraints``: ``Bounds``, ``Linear``,
            ``Convex`` and ``Parity``. All but ``Parity`` need ``kernel="linear"``. Default: ``None``.
        regularizer (callable | None): A convex penalty that is added to the objective, as a function of a CVXPY
            variable w, such as ``lambda w: 3 * cp.norm1(w)``. It needs ``kernel="linear"``. Default: ``None``.
        indefinite (str): What to do if the kernel matrix is not positive semidefinite. ``"local"`` stops at a
            stationary point as LIBSVM does, with a warning and no proof. ``"shift"`` raises the diagonal, and
            ``"error"`` refuses. ``"auto"`` is ``"local"`` for the sigmoid kernel and for a nearly semidefinite matrix,
            and otherwise ``"error"``. Default: ``"auto"``.
        tol (float): The relative duality gap that the fit must prove. If it cannot, it warns. Default: ``1e-6``.
        max_iter (int): A limit on the solver's iterations for each problem, or -1 for none. Default: ``-1``.
        time_limit (float | None): Seconds, after which the fit ends with the best model so far and a warning. Default:
            ``None``.
        backend (str): The solver: ``"auto"`` for the quickest, ``"cvxpy"`` for the quickest CVXPY solver, or a name
            from ``available_backends()``. All give the same model. Default: ``"auto"``.
        backend_options (dict | None): The named backend's own options, or ``{backend: options}``. Default: ``None``.
        cache_size (float): Megabytes for entries of the kernel matrix. Default: ``200``.
        shrinking (bool): Whether the solver sets aside variables that have settled at a bound. Default: ``True``.
        n_jobs (int | None): How many of joblib's workers share the class pairs. The compiled solvers use all cores
            without it. Default: ``None``.
        random_state (int | RandomState | None): Seeds the folds of ``probability`` and the solver's choices. With None,
            every fit is the same. Default: ``None``.
        verbose (bool): Whether to show the solver's progress on stderr. Default: ``False``.

    Attributes:
        classes_ (ndarray): Shape (n_classes,). The labels, sorted.
        class_weight_ (ndarray): Shape (n_classes,). The weight of each class.
        coef_ (ndarray): Shape (n_pairs, n_features). The weights w, with ``kernel="linear"`` only.
        intercept_ (ndarray): Shape (n_pairs,). The intercept b.
        dual_coef_ (ndarray): Shape (n_classes - 1, n_SV). The support vectors' coefficients in the decision function.
        support_ (ndarray): Shape (n_SV,). The positions in X of the support vectors.
        support_vectors_ (ndarray): Shape (n_SV, n_features). Their rows.
        n_support_ (ndarray): Their number in each class.
        alpha_ (ndarray): The dual variables α, each exactly 0 or its bound where it is at one. The shape is
            (n_samples,) for two classes, and (n_pairs, n_samples) for more.
        certificate_ (Certificate): The proof of optimality. It is true if the model is certified.
        unrefined_ (str | None): None if the model is the canonical optimum, which is the same on every backend, and
            otherwise why it is only within ``tol`` of it.
        fit_status_ (int): 0 if the model is certified, and otherwise 1.
        backend_ (str): The solver that gave the answer.
        attempts_ (list): Each solver that was tried, with its time and why it was passed over.
        n_iter_ (ndarray): Shape (n_pairs,). The solver's iterations.
        certificates_ (list of Certificate): One for each entry of ``intercept_``. ``certificate_`` is the worst.
        shadow_prices_ (list): For each of ``constraints``, how much the objective falls per unit that it is relaxed.
        probA_ (ndarray): Shape (n_pairs,). With ``probability=True``, the slope of each pair's sigmoid.
        probB_ (ndarray): Shape (n_pairs,). Its offset.
        n_features_in_ (int): The number of features that ``fit`` saw.
        feature_names_in_ (ndarray): Their names, if X had any.

    Examples:
        >>> from sklearn.datasets import load_iris
        >>> from dualsvm import SVC
        >>> X, y = load_iris(return_X_y=True)
        >>> model = SVC(C=10).fit(X, y)
        >>> model.predict(X[[0, 60, 120]]).tolist(), model.certificate_.certified
        ([0, 1, 2], True)
    """

    spec = MODELS["svc"]

    C: float = 1.0

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, sensitive: Any = None, groups: Any = None
    ) -> Self:
        """Fit the model, and certify that it is optimal.

        Args:
            X: The rows, with shape (n_samples, n_features), as an array, a sparse matrix, a data frame or a Dask
                collection. With ``kernel="precomputed"``, their kernel matrix.
            y: The labels, with shape (n_samples,).
            sample_weight: Each row's weight, at least 0. A weight of 2 equals a repeated row.
            sensitive: Each row's group, for a ``Parity`` constraint.
            groups: Each row's subject, site or the like. With ``probability=True``, the rows of a group stay in
                one fold, so that the probabilities hold for new groups.

        Returns:
            This estimator. It warns with a ``ConvergenceWarning`` if the fit is not certified.
        """
        return self._fit(X, y, sample_weight, sensitive, groups)


@public
class NuSVC(Classifier, Probabilistic):
    """ν-support vector classification, with a certificate of optimality.

    It replaces ``sklearn.svm.NuSVC``, and is ``SVC`` with ν in place of C. As in scikit-learn, ``coef_``,
    ``dual_coef_`` and ``intercept_`` are divided by the margin ρ. ``alpha_`` and the certificate belong to the program
    before that division.

    Args:
        nu (float): An upper bound on the share of rows that are inside the margin or misclassified, and a lower bound
            on the share of support vectors. It is above 0 and at most 1. Default: ``0.5``.
        kernel (str | callable): ``"rbf"``, ``"linear"``, ``"poly"``, ``"sigmoid"``, ``"laplacian"``,
            ``"precomputed"``, or a function of two sets of rows that returns their kernel matrix. Default: ``"rbf"``.
        gamma (float | str): The kernel's coefficient γ. ``"scale"`` is 1 / (n_features × X.var()), and ``"auto"`` is 1
            / n_features. Default: ``"scale"``.
        degree (int): The degree of the ``"poly"`` kernel. Default: ``3``.
        coef0 (float): The constant term of the ``"poly"`` and ``"sigmoid"`` kernels. Default: ``0.0``.
        class_weight (dict | str | None): A factor on the weight of each class's rows: ``{label: weight}``, or
            ``"balanced"`` to give all classes the same total weight. Default: ``None``.
        probability (bool): Whether to fit what ``predict_proba`` needs, by five-fold cross-validation. It never changes
            ``predict``. Default: ``False``.
        decision_function_shape (str): With three classes or more, ``"ovr"`` gives a column for each class, and
            ``"ovo"`` one for each pair. Default: ``"ovr"``.
        break_ties (bool): Whether equal votes go to the class with the highest ``decision_function``, and not to the
            first. Default: ``False``.
        indefinite (str): What to do if the kernel matrix is not positive semidefinite. ``"local"`` stops at a
            stationary point as LIBSVM does, with a warning and no proof. ``"shift"`` raises the diagonal, and
            ``"error"`` refuses. ``"auto"`` is ``"local"`` for the sigmoid kernel and for a nearly semidefinite matrix,
            and otherwise ``"error"``. Default: ``"auto"``.
        tol (float): The relative duality gap that the fit must prove. If it cannot, it warns. Default: ``1e-6``.
        max_iter (int): A limit on the solver's iterations for each problem, or -1 for none. Default: ``-1``.
        time_limit (float | None): Seconds, after which the fit ends with the best model so far and a warning. Default:
            ``None``.
        backend (str): The solver: ``"auto"`` for the quickest, ``"cvxpy"`` for the quickest CVXPY solver, or a name
            from ``available_backends()``. All give the same model. Default: ``"auto"``.
        backend_options (dict | None): The named backend's own options, or ``{backend: options}``. Default: ``None``.
        cache_size (float): Megabytes for entries of the kernel matrix. Default: ``200``.
        shrinking (bool): Whether the solver sets aside variables that have settled at a bound. Default: ``True``.
        n_jobs (int | None): How many of joblib's workers share the class pairs. The compiled solvers use all cores
            without it. Default: ``None``.
        random_state (int | RandomState | None): Seeds the folds of ``probability`` and the solver's choices. With None,
            every fit is the same. Default: ``None``.
        verbose (bool): Whether to show the solver's progress on stderr. Default: ``False``.

    Attributes:
        classes_ (ndarray): Shape (n_classes,). The labels, sorted.
        class_weight_ (ndarray): Shape (n_classes,). The weight of each class.
        coef_ (ndarray): Shape (n_pairs, n_features). The weights w, with ``kernel="linear"`` only.
        intercept_ (ndarray): Shape (n_pairs,). The intercept b.
        dual_coef_ (ndarray): Shape (n_classes - 1, n_SV). The support vectors' coefficients in the decision function.
        support_ (ndarray): Shape (n_SV,). The positions in X of the support vectors.
        support_vectors_ (ndarray): Shape (n_SV, n_features). Their rows.
        n_support_ (ndarray): Their number in each class.
        alpha_ (ndarray): The dual variables α, each exactly 0 or its bound where it is at one. The shape is
            (n_samples,) for two classes, and (n_pairs, n_samples) for more.
        certificate_ (Certificate): The proof of optimality. It is true if the model is certified.
        unrefined_ (str | None): None if the model is the canonical optimum, which is the same on every backend, and
            otherwise why it is only within ``tol`` of it.
        fit_status_ (int): 0 if the model is certified, and otherwise 1.
        backend_ (str): The solver that gave the answer.
        attempts_ (list): Each solver that was tried, with its time and why it was passed over.
        n_iter_ (ndarray): Shape (n_pairs,). The solver's iterations.
        certificates_ (list of Certificate): One for each entry of ``intercept_``. ``certificate_`` is the worst.
        probA_ (ndarray): Shape (n_pairs,). With ``probability=True``, the slope of each pair's sigmoid.
        probB_ (ndarray): Shape (n_pairs,). Its offset.
        n_features_in_ (int): The number of features that ``fit`` saw.
        feature_names_in_ (ndarray): Their names, if X had any.

    Examples:
        >>> from sklearn.datasets import load_iris
        >>> from dualsvm import NuSVC
        >>> X, y = load_iris(return_X_y=True)
        >>> NuSVC(nu=0.2).fit(X, y).predict(X[[0, 60, 120]]).tolist()
        [0, 1, 2]
    """

    spec = MODELS["nu-svc"]

    nu: float = 0.5

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model, and certify that it is optimal.

        Args:
            X: The rows, with shape (n_samples, n_features), as an array, a sparse matrix or a data frame. With
                ``kernel="precomputed"``, their kernel matrix.
            y: The labels, with shape (n_samples,).
            sample_weight: Each row's weight, at least 0. A weight of 2 equals a repeated row.
            groups: Each row's subject, site or the like. With ``probability=True``, the rows of a group stay in
                one fold, so that the probabilities hold for new groups.

        Returns:
            This estimator. It warns with a ``ConvergenceWarning`` if the fit is not certified.

        Raises:
            InputError: If ν is so small that the margin is zero, or too large for the classes' balance.
        """
        return self._fit(X, y, sample_weight, groups=groups)

    def _training(self, X: Any, y: Any, weight: Any, sensitive: Any = None, groups: Any = None) -> Training:
        """The validated input, with ν checked against the balance of each class pair.

        It is an error if ν is infeasible for every pair, both with the class weights and without them. Otherwise any
        pairs for which it is infeasible get a warning, and are solved at their largest feasible ν.
        """
        training = super()._training(X, y, weight, sensitive, groups)
        y, weights = training.y, (training.row_weight, training.weight)
        by_rows, by_all = (_largest_nu(np.bincount(y[y >= 0], each[y >= 0])) for each in weights)
        nu = self.nu * (1 - 1e-12)
        if nu > max(by_rows.max(), by_all.max()):
            cause = f"nu={self.nu:g} is above {by_all.max():.6g}, twice the smaller class's weight share"
            remedy = "Lower nu, or use class_weight='balanced'."
            raise InfeasibleError(f"The specified nu is infeasible: {cause}. {remedy}")
        if nu > by_all.min():
            cause = f"nu={self.nu:g} is infeasible for {np.sum(nu > by_all)} of {len(by_all)} class pairs"
            remedy = f"All can take nu={by_all.min():.6g} or less."
            warn_caller(f"{cause}, which get their largest feasible nu. {remedy}")
        return training

    def _read(self, fit: Fit) -> Solved:
        """The answers divided by the margin ρ, so that the margins lie at ±1 as in C-SVC."""
        solved, problem_set, batch, found = fit.solved, fit.problem_set, fit.batch, fit.results
        multipliers = found.solutions.multipliers
        rho = (multipliers[:, 1] - multipliers[:, 0]) / 2
        for pair in np.flatnonzero(~found.at_limit & (~found.exact | (rho <= 0))).tolist():
            if rho[pair] <= 0 or _margin_is_rounding(batch.program(pair), found.result(batch, pair)):
                raise InputError(
                    f"nu is too small for this data: at nu={self.nu:g} the classes "
                    f"{problem_set.training.labels(problem_set.parts[pair])} overlap so much that "
                    "the margin is zero or lost in rounding, and w would be noise. Raise nu, or use SVC."
                )
        b, margin = self._intercepts_and_margins(batch, multipliers)
        # ``solved.b`` is the mean of the multipliers, plus a correction if the kernel is only conditionally
        # semidefinite and was solved in a centred form. ``b`` needs the same correction.
        b += solved.b - multipliers.mean(axis=1)
        w = None if solved.w is None else solved.w / margin[:, None]
        coefficients, terms = solved.coefficients / margin.repeat(solved.sizes), 2 * batch.d[:, 0] / margin
        resolution = score_resolution(max(terms.max() * np.abs(batch.variables.points.diagonal).max(), 1.0))
        return replace(solved, coefficients=coefficients, w=w, b=b / margin, resolution=resolution)

    def _intercepts_and_margins(self, batch: Batch, multipliers: Floats) -> tuple[Floats, Floats]:
        """For each pair, its intercept b and its margin ρ, both before the scores are divided by ρ."""
        variables, rho = batch.variables, (multipliers[:, 1] - multipliers[:, 0]) / 2
        rho = np.where(rho > 0, rho, 1.0)  # A fit that was cut short may have no margin yet.
        # A pair for which ν is infeasible is solved at its largest feasible ν, where every row of the class with less
        # weight is at its bound. The margin can then move further into that class at no cost, with b moving so that the
        # other class's side stays put. It is widened by ``excess``, the ratio of the requested ν to the one that was
        # solved.
        excess = self.nu * batch.sum(variables.u) / (2 * batch.d[:, 0])
        wider = np.where(excess > 1 + 1e-12, rho * excess, rho)
        heavier = np.sign(batch.sum(variables.sign * variables.u))
        return multipliers.mean(axis=1) + (wider - rho) * heavier, wider


def _margin_is_rounding(program: Program, result: Result) -> bool:
    """Whether ½‖w‖², which is ν-SVC's whole objective, is too small to be told from rounding error."""
    certificate = result.certificate
    if not certificate.certified and certificate.rounding > MOST_ROUNDING * abs(certificate.dual):
        return True
    return is_zero_weight(program, result.solution, weight_norm(program, result.solution))


def _largest_nu(totals: Any) -> Floats:
    """Each class pair's largest feasible ν: twice the smaller class's share of the pair's weight.

    ``totals`` has the total weight of each class.
    """
    first, second = (totals[side] for side in np.triu_indices(len(totals), 1))
    return np.asarray(2 * np.minimum(first, second) / (first + second))
