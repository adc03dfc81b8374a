"""A user's program, which is only type-checked. Strict mypy fails if a line that is marked wrong passes."""

from typing import assert_type

import numpy as np

import dualsvm
from dualsvm import SVC, SVCCV, SVR, Certificate, LinearSVC, NuSVR, OneClassSVM, c_path, compare
from dualsvm._util.arrays import Floats

X, y = np.eye(4), np.array([0, 0, 1, 1])

model = SVC(C=10, kernel=lambda A, B: A @ B.T, class_weight="balanced", probability=True).fit(X, y)
assert_type(model.set_params(C=1).set_fit_request(sample_weight=True), SVC)
assert_type(model.intercept_, Floats)
assert_type(model.predict_proba(X), Floats)
assert_type(model.certificate_, Certificate)
assert_type(model.n_features_in_, int)
assert_type(NuSVR(nu=0.1).fit(X, y).epsilon_, float)
assert_type(OneClassSVM().fit(X).offset_, Floats)
assert_type(LinearSVC("l2", "hinge", C=2).sparsify(), LinearSVC)
assert_type(SVCCV(Cs=[1, 2], cv=2).fit(X, y).C_, float)
assert_type(c_path(model, X, y, [1.0]), list[SVC])
assert_type(compare(model, X, y).ok, bool)

SVC(C="large")  # type: ignore[arg-type]
SVR(nu=0.5)  # type: ignore[call-arg]
LinearSVC(gamma=1)  # type: ignore[call-arg]
print(model.suport_)  # type: ignore[attr-defined]
print(dualsvm.SVCs)  # type: ignore[attr-defined]
