"""Model files: versioned JSON with a checksum. LIBSVM's model files are read here too."""

import hashlib
import json
import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from importlib.metadata import version
from numbers import Real
from typing import Annotated, Any, Final, Literal

import numpy as np
import pandas as pd
from msgspec import Meta, Struct
from msgspec.structs import asdict
from scipy import sparse

from dualsvm._util import require_memory
from dualsvm.constraints import Bounds, Convex, Linear, Parity
from dualsvm.data.preparation import Preparation, require, typed
from dualsvm.data.sources import read_bytes, refuse_other_formats, source_name
from dualsvm.errors import InputError, TooLargeError, warn_caller, within
from dualsvm.estimators import MODELS, MOST_CLASSES, BaseSVM, DecisionFunction, ModelSpec, check_parameters
from dualsvm.estimators.record import FIELDS, FitRecord, from_fields
from dualsvm.estimators.side_constraints import as_list, without_code
from dualsvm.problem import Certificate, Kernel
from dualsvm.solve import Attempt
from dualsvm.storage import atomic
from dualsvm.storage.libsvm_model import read_libsvm_model
from dualsvm.storage.model import Model, widened

FORMAT: Final = 3
"""The version of the file format that ``save`` writes. All earlier versions are read too."""

_DAMAGED = "The model file is damaged: {}. Restore it from a copy, or fit the model again."
_NOT_A_MODEL = "It is not a model file. Give one from 'dualsvm fit', dualsvm.save or LIBSVM's svm-train."


class _Document(Struct, forbid_unknown_fields=True):
    """The keys that the checksum covers, in the file's order."""

    dualsvm: Literal["model"]
    format: Literal[1, 2, 3]
    written_by: str
    model: str
    parameters: dict[str, Any]
    preparation: Any
    positions: list[Annotated[int, Meta(ge=0)]] | None
    fitted: dict[str, Any]
    weights: str | None = None


def save(estimator: Any, path: str | os.PathLike[str], *, support_vectors: bool = True) -> None:
    """Write a fitted estimator to a model file, atomically. The file is JSON, and holds no code.

    Args:
        estimator: One of dualsvm's estimators, fitted. For a search, give its ``best_estimator_``. A ``Model`` from
            ``read_model`` is written with its data preparation.
        path: The file to write.
        support_vectors: With False, a model with the linear kernel is stored as its weights w, and the file holds
            no row of the training data. The loaded model predicts the same, and has no ``support_vectors_``.
            Any other kernel needs its support vectors, so False is then an error.

    Examples:
        >>> from dualsvm import SVC, load, save
        >>> model = SVC(kernel="linear").fit([[0.0], [2.0]], ["no", "yes"])
        >>> save(model, "model.json", support_vectors=False)
        >>> load("model.json").predict([[1.5]]).tolist()
        ['yes']
    """
    model = estimator if isinstance(estimator, Model) else Model(estimator)
    preparation = model.preparation and model.preparation.to_dict()
    positions = None if model.positions is None else model.positions.tolist()
    name, parameters, fitted = _state_of(model.estimator, support_vectors)
    header: tuple[Any, Any, str] = "model", FORMAT, version("dualsvm")
    content = asdict(_Document(*header, name, parameters, preparation, positions, fitted, model.weights))
    content["sha256"] = checksum(content)
    lines = (f"{json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in content.items())
    atomic.write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")


def load(path: str | os.PathLike[str], n_features: int | None = None) -> Any:
    """The fitted estimator in a model file of dualsvm's or of LIBSVM's.

    To use a model from ``dualsvm fit`` on raw data, with its encodings and scaling, call ``read_model``.

    Args:
        path: The file, which may be compressed.
        n_features: The number of features. A LIBSVM file shows only the highest index that its vectors use.

    Returns:
        The estimator, with the parameters and attributes that it was saved with.

    Raises:
        InputError: The file is not a model, is damaged, or has a newer format.
    """
    model = read_model(path)
    estimator, width = model.estimator, model.estimator.n_features_in_
    if model.preparation is not None and model.preparation.scale != "none":
        cause = f"{path} was fitted with --scale {model.preparation.scale}, so it takes scaled features."
        warn_caller(f"{cause} For raw data, use dualsvm.read_model(path).predict(rows).")
    if n_features is None or n_features == width:
        return estimator
    if n_features < width or not model.is_foreign:
        raise InputError(f"{path} has {width:,} features, and n_features is {n_features:,}.")
    return widened(estimator, n_features)


def read_model(path: str | os.PathLike[str]) -> Model:
    """Open a model file to predict raw rows, with the encodings, imputation and scaling that it was fitted with.

    Args:
        path: A file from ``dualsvm fit``, ``save`` or LIBSVM's svm-train. It may be compressed.

    Returns:
        A ``Model``. Its ``predict`` takes a DataFrame, a list of dicts or a data file, and its ``estimator`` is the
        fitted estimator.

    Raises:
        InputError: The file is not a model, is damaged, or has a newer format.

    Examples:
        >>> import pandas as pd
        >>> from dualsvm import SVC, read_model, save
        >>> save(SVC().fit(pd.DataFrame({"mass": [1.0, 9.0]}), ["lime", "melon"]), "fruit.json")
        >>> read_model("fruit.json").predict([{"mass": 8.0}]).values.tolist()
        ['melon']
    """
    with within(source_name(path)):
        if not os.path.exists(path) or os.path.isdir(path):
            raise InputError("There is no such file. Give the path of a model.")
        text = read_bytes(path).decode("utf-8-sig", errors="replace")
        if re.match(r"\s*+svm_type\s", text):
            return read_libsvm_model(text)
        if not re.match(r"\s*+\{", text):
            refuse_other_formats(text)
            raise InputError(_NOT_A_MODEL)
        return _from_json(text)


def checksum(content: dict[str, Any]) -> str:
    """The SHA-256 of the values and not of their layout, so that other line ends or indents do no harm."""
    canonical = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()


def _from_json(text: str) -> Model:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(_DAMAGED.format(f"it is cut short, or not JSON ({error})")) from None
    if document.get("dualsvm") != "model" and not {"fitted", "sha256"} <= set(document):
        raise InputError(_NOT_A_MODEL)
    if type(found := document.get("format")) is int and found > FORMAT:
        cause = f"It has model format {found}, and this dualsvm reads up to format {FORMAT}."
        raise InputError(f"{cause} A newer version wrote it: upgrade dualsvm.")
    try:
        require(document.pop("sha256", None) == checksum(document), "its checksum does not match")
        return _checked(typed(document, "a key", _Document))
    except TooLargeError:
        raise
    except KeyError as error:
        raise InputError(_DAMAGED.format(f"{str(error)[:200]} is absent or unknown")) from None
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        # Besides the checks here, NumPy, SciPy and the constructors reject what they cannot use.
        raise InputError(_DAMAGED.format(str(error)[:200].rstrip("."))) from None


def _checked(document: _Document) -> Model:
    """The document's model, after checking that its estimator, preparation and training rows' positions agree."""
    estimator, preparation, rows = _restored(document), document.preparation, document.positions
    if preparation is not None:
        preparation = Preparation.from_dict(preparation)
        fits = len(preparation.feature_names) == estimator.n_features_in_
        require(fits and preparation.task == estimator.spec.task, "its preparation belongs to another model")
    require(rows is None or len(rows) == len(set(rows)) == estimator.shape_fit_[0], "positions is wrong")
    positions = None if rows is None else np.array(rows, dtype=np.int64)
    return Model(estimator, preparation, positions, weights=document.weights)


# A fitted estimator as JSON, and back, with every shape checked.
#
# ``fitted`` has a key for each field of ``DecisionFunction`` and ``FitRecord``. So a new field is stored without a
# change here, if it has a default: files of older formats lack the key, and get that default. A new class of value is
# one more entry in ``_RECORDS``. Only the types that ``decode`` names can be built, so loading runs no code.


_RECORDS = {t.__name__.lower(): t for t in (Bounds, Linear, Parity, Convex, Certificate, Attempt, Kernel)}
"""The dataclasses that a file can hold, by the key that marks each."""
_ARRAY_TYPE = r"^(u?int(8|16|32|64)|float(16|32|64)|bool|str|object)$"
_ENTRIES: dict[str, Any] = {"f": float, "b": bool, "U": str, "O": str | int | float | bool | None}
"""The type of an array's entries, by NumPy's ``dtype.kind``. The other kinds hold integers."""


def model_name(estimator: Any) -> str:
    """What ``--model`` calls a fitted estimator of dualsvm's."""
    kind = type(estimator)
    if not isinstance(estimator, BaseSVM):
        remedy = "Pickle a Pipeline, as with joblib.dump. For a search, give its best_estimator_."
        raise InputError(f"Expected one of dualsvm's estimators, such as dualsvm.SVC, not {kind}. {remedy}")
    if not estimator.__sklearn_is_fitted__():
        raise InputError(f"This {kind.__name__} is not fitted. Call fit first.")
    if callable(estimator.kernel):
        cause = "A kernel function cannot be stored, since a model file holds no code."
        raise InputError(f"{cause} Fit with kernel='precomputed', or pickle the estimator.")
    return estimator.spec.name


def check_needs_no_vectors(kernel: Kernel | type[Kernel]) -> None:
    """Refuse to leave out the support vectors of a model that cannot predict without them."""
    if not kernel.is_linear:
        cause = f"A model with the {kernel.name} kernel predicts from its support vectors"
        raise InputError(f"{cause}, so they cannot be left out. Keep them, or use the linear kernel.")


def _state_of(estimator: Any, support_vectors: bool) -> tuple[str, Any, Any]:
    """The keys ``model``, ``parameters`` and ``fitted`` of a model file."""
    name, record = model_name(estimator), estimator.record_
    if record is None:
        raise InputError("A model from a LIBSVM file has no α or certificate to save. Use export_libsvm.")
    # A subclass may have other parameters. It is stored as the built-in estimator that it extends.
    parameters = {key: getattr(estimator, key) for key in estimator.spec.estimator_class._get_param_names()}
    parameters = without_code(parameters, estimator.n_features_in_)
    if isinstance(parameters.get("random_state"), np.random.RandomState):
        parameters["random_state"] = None  # The fit advanced the generator, so it could not repeat the fit.
    decision = estimator.decision_
    if not support_vectors:
        check_needs_no_vectors(decision.kernel)
        decision, record = _without_vectors(estimator)
    values = vars(decision) | vars(record)
    fitted = {key: values[key] for key in FIELDS} | {"support_vectors": decision.vectors_at_hand}
    fitted |= {"certificates": list(record.certificates), "attempts": list(record.attempts)}
    names = getattr(estimator, "feature_names_in_", None)
    fitted |= {"n_features_in": estimator.n_features_in_, "feature_names": names}
    return name, _each(encode, parameters), _each(encode, fitted)


def _without_vectors(estimator: Any) -> tuple[DecisionFunction, FitRecord]:
    """A linear model's decision function and fit record, with w in place of the support vectors.

    The record gains the vectors' magnitudes and range of decision values, on which a later export is tested.
    """
    decision, record = estimator.decision_, estimator.record_
    if (vectors := decision.vectors_at_hand) is not None:
        record = record.with_scale_of(vectors, np.arange(vectors.shape[0]), decision)
    # A one-class model recognises an outlier that lies exactly on its boundary by comparing it with the stored support
    # vectors. Without them, the boundary must move a little, so that those outliers fall outside it.
    if decision.outliers is not None:
        is_outlier, decision = decision.scores(vectors) < 0, decision.without_ties()
        if ((decision.scores(vectors) < 0) != is_outlier).any():
            raise InputError("This one-class model needs its support vectors to flag its boundary rows.")
    return replace(decision, coef=decision.weights, support_vectors=None, outlier_norms=None), record


def _restored(document: _Document) -> Any:
    """The inverse of ``_state_of``. A damaged state raises a ``ValueError``, ``TypeError`` or ``KeyError``."""
    spec, parameters = MODELS[document.model], _each(decode, document.parameters)
    check_parameters(parameters)
    as_list(parameters.get("constraints"))
    estimator = spec.estimator_class(**parameters)
    fitted = _each(decode, document.fitted)
    require(set(fitted) <= {*FIELDS, "n_features_in", "feature_names"}, "fitted has an unknown key")
    _check_arrays(fitted, spec)
    _check_records(fitted)
    fitted["shadow_prices"] = [np.asarray(prices, dtype=float)[()] for prices in fitted["shadow_prices"]]
    fitted["alpha"] = sparse.csr_array(alpha) if sparse.issparse(alpha := fitted["alpha"]) else alpha
    estimator.decision_, estimator.record_ = from_fields(fitted)
    estimator.n_features_in_ = fitted["n_features_in"]
    if fitted["feature_names"] is not None:
        estimator.feature_names_in_ = fitted["feature_names"]
    return estimator


def _check_arrays(fitted: dict[str, Any], spec: ModelSpec) -> None:
    """Check that the arrays fit each other, since compiled code indexes them without checking bounds."""

    def check(key: str, kinds: str, *shape: int, may_be_sparse: bool = False) -> None:
        array = fitted[key]
        is_array = isinstance(array, np.ndarray) or (may_be_sparse and sparse.issparse(array))
        require(is_array and array.shape == shape, f"{key} must have the shape {shape}")
        require(array.dtype.kind in kinds, f"{key} has the wrong type")
        if kinds == "f":
            entries = array.data if sparse.issparse(array) else array
            require(array.dtype == np.float64 and np.isfinite(entries).all(), f"{key} must be finite")

    rows, width = (typed(size, "shape_fit", int) for size in fitted["shape_fit"])
    require(0 < width == typed(fitted["n_features_in"], "n_features_in", int), "n_features_in is wrong")
    require(isinstance(fitted["kernel"], Kernel), "kernel must be of type Kernel")
    count, groups, kernel = len(fitted["support"]), 1, fitted["kernel"]
    require((fitted.get("classes") is None) == (spec.task != "classes"), "classes is wrong")
    if spec.task == "classes":
        groups = len(set(fitted["classes"]))
        require(2 <= groups <= MOST_CLASSES, "the number of classes is out of range")
        check("classes", "biufUO", groups)
        check("class_weight", "f", groups)
        require(len(set(map(type, fitted["classes"]))) == 1, "classes must be of one type")
    # The number of problems: one for each class in LinearSVC's one-vs-rest, or else for each pair, or just one.
    pairs = groups if spec.is_linear and groups > 2 else max(groups * (groups - 1) // 2, 1)
    check("support", "i", count)
    check("n_support", "i", groups)
    require(((fitted["support"] >= 0) & (fitted["support"] < rows)).all(), "support is out of range")
    require(min(fitted["n_support"]) >= 0 and fitted["n_support"].sum() == count, "n_support is wrong")
    check("intercept", "f", pairs)
    check("dual_coef", "f", *((0, 0) if spec.is_linear else (max(groups - 1, 1), count)))
    if fitted.get("sigmoids") is not None:
        check("sigmoids", "f", pairs, 2)
    check("alpha", "f", 2 if spec.task == "regression" else pairs, rows, may_be_sparse=True)
    if fitted["coef"] is None or fitted["support_vectors"] is not None:
        shape = (0, 0) if kernel.is_precomputed else (count, width)
        check("support_vectors", "f", *shape, may_be_sparse=True)
    require(not kernel.is_precomputed or rows == width, "a precomputed kernel must be square")
    if fitted["coef"] is not None or spec.is_linear:
        check("coef", "f", pairs, width, may_be_sparse=spec.is_linear)
    if fitted.get("outliers") is not None:
        check("outliers", "i", len(fitted["outliers"]))
        check("outlier_norms", "f", len(fitted["outliers"]))
        require(np.isin(fitted["outliers"], range(count)).all(), "outliers is out of range")
    if fitted.get("score_range") is not None or fitted.get("column_exponents") is not None:
        check("score_range", "f", 2)
        check("column_exponents", "i", width)
    require(0 <= typed(fitted.get("resolution", 0), "resolution", float) < 1e300, "resolution is wrong")
    require(fitted.get("class_order") is None, "class_order must be null")
    if fitted["feature_names"] is not None:
        check("feature_names", "O", width)
        require(all(type(each) is str for each in fitted["feature_names"]), "names must be text")


def _check_records(fitted: dict[str, Any]) -> None:
    """Check the values of ``fitted`` that are not arrays: the kernel, the solver's attempts and the certificates."""
    kernel = fitted["kernel"]
    check_parameters({key: getattr(kernel, key) for key in ("degree", "gamma", "coef0")})
    require(kernel.function is None and isinstance(kernel.gamma, Real), "the kernel's gamma must be a number")
    require(kernel.is_linear or fitted["coef"] is None, "only a linear kernel has coef")
    typed(fitted["sparse"], "sparse", bool)
    typed(fitted["backend"], "backend", str)
    for attempt in typed(fitted["attempts"], "attempts", list):
        typed(attempt, "each of attempts", Attempt)
    require(len(fitted["certificates"]) == len(fitted["intercept"]), "a certificate is missing")
    for certificate in fitted["certificates"]:
        typed(certificate, "each of certificates", Certificate)
        figures = certificate.primal, certificate.dual, certificate.gap, certificate.violation
        require(all(isinstance(each, Real) for each in figures), "a certificate must hold numbers")


class _Array(Struct, forbid_unknown_fields=True):
    type: Annotated[str, Meta(pattern=_ARRAY_TYPE)]
    shape: list[Annotated[int, Meta(ge=0)]]
    values: list[Any]


class _Sparse(Struct, forbid_unknown_fields=True):
    shape: tuple[int, int]
    starts: list[int]
    columns: list[int]
    values: list[float]


def _each(convert: Callable[[Any], Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """``values`` with ``convert`` applied to each value."""
    return {key: convert(value) for key, value in values.items()}


def encode(value: Any) -> Any:
    """``value`` in JSON's types. A dict, or whatever JSON lacks, becomes an object whose one key names its type."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | range):
        return [encode(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": encode(list(value))}
    if sparse.issparse(value):
        matrix = sparse.csr_matrix(value, dtype=np.float64)
        parts = {"starts": matrix.indptr, "columns": matrix.indices, "values": matrix.data}
        return {"sparse": {"shape": list(matrix.shape), **{k: part.tolist() for k, part in parts.items()}}}
    if isinstance(value, np.ndarray):
        kind = "str" if value.dtype.kind in "UT" else value.dtype.name
        if not re.match(_ARRAY_TYPE, kind):
            raise InputError(f"A model file cannot hold values of type {kind}. Use plain numbers and text.")
        items = value.ravel().tolist()
        is_plain = value.dtype.kind == "f" and np.isfinite(value).all()  # Then no entry needs encoding.
        return {"array": asdict(_Array(kind, list(value.shape), items if is_plain else encode(items)))}
    if isinstance(value, pd.DataFrame):
        return encode(value.to_dict("records"))
    if isinstance(value, Mapping | pd.Series):
        return {"dict": [encode([key, item]) for key, item in value.items()]}
    if isinstance(value, Kernel):
        return {"kernel": _each(encode, value.to_dict())}
    if type(value) in _RECORDS.values():
        content = {field.name: encode(getattr(value, field.name)) for field in fields(value)}
        return {type(value).__name__.lower(): content}
    raise InputError(f"A model file cannot hold a {type(value).__name__}. Use plain numbers and text.")


def decode(value: Any) -> Any:
    """The inverse of ``encode``. Anything that it would not have written is an ``InputError``."""
    if isinstance(value, list):
        return [decode(item) if isinstance(item, list | dict) else item for item in value]
    if not isinstance(value, dict):
        return value
    match list(value.items()):
        case [("float", "inf" | "-inf" | "nan" as text)]:
            return float(text)
        case [("tuple", list(items))]:
            return tuple(decode(items))
        case [("dict", list(items))]:
            return dict(decode(items))
        case [("array", content)]:
            return _decode_array(typed(content, "an array", _Array))
        case [("sparse", content)]:
            return _decode_sparse(typed(content, "a matrix", _Sparse))
        case [(kind, dict(content))] if kind in _RECORDS:
            build: Any = Kernel.named if kind == "kernel" else _RECORDS[kind]
            return build(**_each(decode, content))
    raise InputError("a typed value must have one key, which names a known type")


def _decode_array(array: _Array) -> Any:
    entry = _ENTRIES.get(np.dtype(array.type).kind, int)
    values = typed(decode(array.values), f"an array of {array.type}", list[entry])  # type: ignore[valid-type]
    if entry is str:  # NumPy pads every entry to the longest.
        longest = max(map(len, values), default=0)
        require_memory(4.0 * longest * len(values), "Its text", "The file is not a sound model.")
    return np.array(values, dtype=array.type).reshape(array.shape)


def _decode_sparse(parts: _Sparse) -> Any:
    matrix = sparse.csr_matrix((parts.values, parts.columns, parts.starts), shape=parts.shape, dtype=float)
    # SciPy's compiled loops trust the indices, and its own check skips a matrix that claims to be empty.
    require((np.diff(parts.starts) >= 0).all(), "a matrix's starts must rise")
    matrix.check_format(full_check=True)
    return matrix
