"""What a program can see of dualsvm, as plain JSON values. Only public names are used.

``record.py`` stores this for each release, and the tests hold every later version to it.
"""

import dataclasses
import inspect
import json
from importlib import import_module

import numpy as np
import pandas as pd
from scipy import sparse
from typer.main import get_command
from typer.testing import CliRunner

import dualsvm
from dualsvm.cli import COMMANDS, build_app
from dualsvm.constraints import Bounds, Linear, Parity

PUBLISHED = {
    "dualsvm.constraints": ["Bounds", "Linear", "Parity"],
    "dualsvm.errors": ["BackendError", "DualSVMError", "InfeasibleError", "InputError", "TooLargeError"],
    "dualsvm.data.options": ["DataOptions", "FormatOptions"],
    "dualsvm.data.predicting": ["read_rows"],
    "dualsvm.data.training": ["read_data"],
    "dualsvm.comparison.results": ["Report"],
}
"""The paths that the manual publishes, beside the modules that have an ``__all__``."""

ATTRIBUTES = """alpha_ backend_ class_weight_ classes_ coef_ dual_coef_ epsilon_ feature_names_in_ fit_status_
intercept_ n_features_in_ n_iter_ n_support_ offset_ shadow_prices_ shape_fit_ support_ support_vectors_
unrefined_""".split()  # noqa: SIM905
SOLVERS = ["osqp", "clarabel"]
CERTIFICATE = ["primal", "dual", "gap", "absolute_gap", "w_error", "violation", "certified"]

_random = np.random.RandomState(0)
X = _random.randn(24, 3).round(2)
NEW = _random.randn(6, 3).round(2)
TARGET = (X[:, 0] - X[:, 1] + 0.5 * _random.randn(24)).round(2)
TWO = (TARGET > 0) * 1
FOUR = np.array(["a", "b", "c", "d"])[np.argsort(np.argsort(TARGET)) // 6]


def cases():
    """For each name: the estimator, the arguments of its fit, and rows to predict."""
    thin, thin_new = (sparse.csr_matrix(each * (abs(each) > 0.5)) for each in (X, NEW))
    frame, frame_new = (pd.DataFrame(each, columns=list("uvw")) for each in (X, NEW))
    sides = [Bounds(lower=0), Linear([[1.0, 0, 1]], upper=0.5), Parity(0.1)]
    plain, weights = {"X": X, "y": TWO}, np.arange(24) % 3
    return {
        "svc": (dualsvm.SVC(C=2), plain | {"sample_weight": weights}, NEW),
        "svc-sparse": (dualsvm.SVC(kernel="linear"), {"X": thin, "y": TWO}, thin_new),
        "svc-constrained": (
            dualsvm.SVC(kernel="linear", constraints=sides),
            plain | {"sensitive": X[:, 2] > 0},
            NEW,
        ),
        "svc-multiclass": (
            dualsvm.SVC(decision_function_shape="ovo", class_weight={"a": 2}),
            {"X": frame, "y": FOUR},
            frame_new,
        ),
        "svc-multiclass-linear": (
            dualsvm.SVC(kernel="linear", constraints=[Bounds(upper=0.2)]),
            {"X": X, "y": FOUR},
            NEW,
        ),
        "svc-precomputed": (dualsvm.SVC(kernel="precomputed"), {"X": X @ X.T, "y": FOUR}, NEW @ X.T),
        "nu-svc": (dualsvm.NuSVC(kernel="poly", degree=2, coef0=1.0), {"X": X, "y": FOUR}, NEW),
        "svr": (dualsvm.SVR(kernel="linear", epsilon=0.2), {"X": X, "y": TARGET}, NEW),
        "nu-svr": (dualsvm.NuSVR(nu=0.4), {"X": thin, "y": TARGET}, thin_new),
        "one-class": (dualsvm.OneClassSVM(nu=0.3, gamma=0.1), {"X": X}, NEW),
        "one-class-boundary": (dualsvm.OneClassSVM(nu=0.1, gamma=0.2), {"X": X}, X),
        "linear-svc": (dualsvm.LinearSVC(), {"X": thin, "y": FOUR}, thin_new),
        "linear-svr": (dualsvm.LinearSVR(epsilon=0.1), {"X": frame, "y": TARGET}, frame_new),
        "svc-probability": (dualsvm.SVC(probability=True), {"X": X, "y": FOUR}, NEW),
        "svc-laplacian": (dualsvm.SVC(kernel="laplacian"), plain, NEW),
        "svc-shifted": (dualsvm.SVC(kernel="sigmoid", gamma=0.5, indefinite="shift"), plain, NEW),
        "svc-cv": (dualsvm.SVCCV(Cs=[0.5, 5], gammas=[0.1, 1], cv=3), plain, NEW),
        "svr-cv": (dualsvm.SVRCV(Cs=[0.5, 5], gammas=[0.1, 1], cv=3), {"X": X, "y": TARGET}, NEW),
    }


def plain(value):
    """Arrays and sequences as lists. A sparse matrix says that it is one."""
    if sparse.issparse(value):
        return {"sparse": value.toarray().tolist()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def outputs(model, rows):
    """A fitted model's predictions, attributes and certificates."""
    methods = ["predict", "decision_function", "score_samples", "predict_proba"]
    seen = {name: plain(getattr(model, name)(rows)) for name in methods if hasattr(model, name)}
    if hasattr(model, "best_estimator_"):
        scores = plain(model.cv_results_["mean_test_score"])
        best = outputs(model.best_estimator_, rows)
        return seen | {"best_params_": model.best_params_, "mean_test_score": scores, "best": best}
    seen |= {name: plain(getattr(model, name)) for name in ATTRIBUTES if hasattr(model, name)}
    seen["attempts_"] = [attempt.backend for attempt in model.attempts_]
    proofs = [model.certificate_, *model.certificates_]
    seen["certificates"] = [{name: plain(getattr(proof, name)) for name in CERTIFICATE} for proof in proofs]
    return seen


def public_names():
    names = {module: import_module(module).__all__ for module in ("dualsvm", "dualsvm.steps")}
    names |= {module: import_module(module).__all__ for module in ("dualsvm.plot", "dualsvm.testing")}
    return [f"{module}:{name}" for module, each in (names | PUBLISHED).items() for name in each]


def resolved(path):
    module, _, names = path.partition(":")
    found = import_module(module)
    for name in names.split("."):
        found = getattr(found, name)
    return found


def members(kind):
    """The public methods, properties and fields that a class of dualsvm's has itself, or from its own bases."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("dualsvm")]
    names = {name for base in own for name in vars(base)}
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind)}
    return sorted(name for name in names if not name.startswith(("_", "set_")))


def signature(function):
    """Each parameter's name, kind and default. A default that is not a plain value is only said to exist."""

    def default(value):
        if value is inspect.Parameter.empty:
            return "required"
        return repr(value) if isinstance(value, int | float | str | None) else "optional"

    parameters = inspect.signature(function).parameters.values()
    return [f"{each.name} {each.kind.name} {default(each.default)}" for each in parameters]


def flags():
    commands = get_command(build_app(COMMANDS)).commands
    return {
        name: sorted(flag for each in command.params for flag in each.opts if flag.startswith("-"))
        for name, command in commands.items()
    }


def key_paths(value, path=""):
    if isinstance(value, dict):
        below = (key_paths(item, f"{path}/{key}") for key, item in value.items())
        return {f"{path}/{key}" for key in value}.union(*below)
    return set().union(*(key_paths(item, path) for item in value)) if isinstance(value, list) else set()


def json_keys(folder):
    """The keys of every JSON document that the commands print or write."""
    data, model, baseline = (str(folder / name) for name in ("data.csv", "model", "baseline.json"))
    np.savetxt(data, np.c_[X, TWO], delimiter=",")
    two = ["--backends", "osqp,clarabel"]
    lines = {
        "backends": [],
        "compare": [data, *two],
        "fit": [data, "-o", model],
        "fit --cv": [data, "-o", model, "-C", "1", "-C", "2", "--cv", "2"],
        "audit": [model, data],
        "record": [data, "-o", baseline, *two],
        "check": [baseline],
    }
    app, keys = build_app(COMMANDS), {}
    for name, arguments in lines.items():
        result = CliRunner().invoke(app, [name.split()[0], *arguments, "--json"], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        keys[name] = sorted(key_paths(json.loads(result.stdout)))
    return keys
