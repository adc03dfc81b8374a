"""Model files: versioned JSON with a checksum. LIBSVM's model files are read here too."""

import hashlib
import json
import os
import re
from dataclasses import replace
from importlib.metadata import version
from typing import Annotated, Any, Final, Literal

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import asdict

from dualsvm.data.preparation import Preparation, require, typed
from dualsvm.data.sources import errors_named_for, read_bytes, refuse_other_formats
from dualsvm.errors import InputError, TooLargeError, warn_caller
from dualsvm.storage import atomic
from dualsvm.storage.libsvm_model import read_libsvm_model
from dualsvm.storage.model import Model, widened
from dualsvm.storage.state import restored, state_of

FORMAT: Final = 3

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
    write_model(estimator if isinstance(estimator, Model) else Model(estimator), path, support_vectors)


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
        warn_caller(
            f"{path} was fitted with --scale {model.preparation.scale}, so this estimator takes scaled "
            "features. For raw data, use dualsvm.read_model(path).predict(rows)."
        )
    if n_features is None or n_features == width:
        return estimator
    if n_features < width or not model.is_foreign:
        raise InputError(f"{path} has {width:,} features, and n_features is {n_features:,}.")
    return widened(estimator, n_features)


def write_model(model: Model, path: str | os.PathLike[str], support_vectors: bool = True) -> None:
    """Write an estimator with its preparation."""
    preparation = model.preparation and model.preparation.to_dict()
    positions = None if model.positions is None else model.positions.tolist()
    state = state_of(model.estimator, support_vectors)
    state.update(preparation=preparation, positions=positions)
    content = asdict(_Document("model", FORMAT, version("dualsvm"), **state))
    content["sha256"] = checksum(content)
    lines = (f"{json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in content.items())
    atomic.write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")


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
    with errors_named_for(path):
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
    """A hash of the values and not of their layout, so that other line ends or indents do no harm."""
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
        raise InputError(
            f"It has model format {found}, and this dualsvm reads up to format {FORMAT}. "
            "A newer version wrote it: upgrade dualsvm."
        )
    try:
        require(document.pop("sha256", None) == checksum(document), "its checksum does not match")
        return _checked(typed(document, "a key", _Document))
    except TooLargeError:
        raise
    except KeyError as error:
        raise InputError(_DAMAGED.format(f"{str(error)[:200]} is absent or unknown")) from None
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        # Beside our own checks, NumPy, SciPy and the constructors reject what they cannot use.
        raise InputError(_DAMAGED.format(str(error)[:200].rstrip("."))) from None


def _checked(document: _Document) -> Model:
    model = Model(restored(asdict(document)))
    if document.preparation is not None:
        preparation = Preparation.from_dict(document.preparation)
        fits = len(preparation.feature_names) == model.estimator.n_features_in_
        require(fits and preparation.task == model.task, "its preparation belongs to another model")
        model = replace(model, preparation=preparation)
    if (rows := document.positions) is not None:
        require(len(rows) == len(set(rows)) == model.estimator.shape_fit_[0], "positions is wrong")
        model = replace(model, positions=np.array(rows, dtype=np.int64))
    return model
