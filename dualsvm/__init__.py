"""Support vector machines with a proof of optimality, from one CVXPY dual on any backend."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# Each name is imported on first use, so that the command line starts without scikit-learn or CVXPY.
_HOMES = {
    "SVC": "estimators.classifiers",
    "NuSVC": "estimators.classifiers",
    "SVR": "estimators.regressors",
    "NuSVR": "estimators.regressors",
    "OneClassSVM": "estimators.one_class",
    "LinearSVC": "estimators.linear",
    "LinearSVR": "estimators.linear",
    "c_path": "estimators.path",
    "SVCCV": "selection.search",
    "SVRCV": "selection.search",
    "leave_one_out": "selection.influence",
    "compare": "comparison.runner",
    "shrink": "comparison.shrinking",
    "audit": "auditing.auditor",
    "save": "storage.model_file",
    "load": "storage.model_file",
    "read_model": "storage.model_file",
    "export_libsvm": "storage.libsvm_export",
    "to_sklearn": "storage.sklearn_export",
    "ModelSpec": "specs",
    "register_model": "specs",
    "Kernel": "kernels",
    "kkt_table": "estimators.kkt",
    "KKTTable": "estimators.kkt",
    "available_backends": "backends.table",
    "register_backend": "backends.table",
    "Certificate": "certificate",
    "BackendError": "errors",
    "DualSVMError": "errors",
    "InfeasibleError": "errors",
    "InputError": "errors",
    "TooLargeError": "errors",
    "UnavailableError": "errors",
}

__all__ = sorted(_HOMES)

if TYPE_CHECKING:
    from dualsvm.auditing.auditor import audit as audit
    from dualsvm.backends.table import available_backends as available_backends
    from dualsvm.backends.table import register_backend as register_backend
    from dualsvm.certificate import Certificate as Certificate
    from dualsvm.comparison.runner import compare as compare
    from dualsvm.comparison.shrinking import shrink as shrink
    from dualsvm.errors import BackendError as BackendError
    from dualsvm.errors import DualSVMError as DualSVMError
    from dualsvm.errors import InfeasibleError as InfeasibleError
    from dualsvm.errors import InputError as InputError
    from dualsvm.errors import TooLargeError as TooLargeError
    from dualsvm.errors import UnavailableError as UnavailableError
    from dualsvm.estimators.classifiers import SVC as SVC
    from dualsvm.estimators.classifiers import NuSVC as NuSVC
    from dualsvm.estimators.kkt import KKTTable as KKTTable
    from dualsvm.estimators.kkt import kkt_table as kkt_table
    from dualsvm.estimators.linear import LinearSVC as LinearSVC
    from dualsvm.estimators.linear import LinearSVR as LinearSVR
    from dualsvm.estimators.one_class import OneClassSVM as OneClassSVM
    from dualsvm.estimators.path import c_path as c_path
    from dualsvm.estimators.regressors import SVR as SVR
    from dualsvm.estimators.regressors import NuSVR as NuSVR
    from dualsvm.kernels import Kernel as Kernel
    from dualsvm.selection.influence import leave_one_out as leave_one_out
    from dualsvm.selection.search import SVCCV as SVCCV
    from dualsvm.selection.search import SVRCV as SVRCV
    from dualsvm.specs import ModelSpec as ModelSpec
    from dualsvm.specs import register_model as register_model
    from dualsvm.storage.libsvm_export import export_libsvm as export_libsvm
    from dualsvm.storage.model_file import load as load
    from dualsvm.storage.model_file import read_model as read_model
    from dualsvm.storage.model_file import save as save
    from dualsvm.storage.sklearn_export import to_sklearn as to_sklearn

    __version__: str


def _imported(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("dualsvm")
    if name not in _HOMES:
        raise AttributeError(f"module 'dualsvm' has no attribute '{name}'")
    return getattr(import_module(f"dualsvm.{_HOMES[name]}"), name)


if not TYPE_CHECKING:  # A checker that saw it would accept any misspelt name.
    __getattr__ = _imported


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
