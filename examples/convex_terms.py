"""Change the SVM with one line of CVXPY. Each model is certified, and its zeros are exact."""

import cvxpy as cp
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale

from dualsvm import SVC
from dualsvm.constraints import Convex

X, benign = load_breast_cancer(return_X_y=True)
X, y = scale(X[:200, :10]), benign[:200] == 0

for name, term in {
    "elastic net": {"regularizer": lambda w: 3 * cp.norm1(w)},
    "group lasso": {"regularizer": lambda w: 30 * sum(cp.norm2(w[k : k + 4]) for k in (0, 4, 8))},
    "fused weights": {"regularizer": lambda w: 2 * cp.tv(w)},
    "ordered, in a ball": {"constraints": [Convex(lambda w: [cp.diff(w[:4]) >= 0, cp.norm2(w) <= 1])]},
}.items():
    model = SVC(kernel="linear", **term).fit(X, y)
    print(f"{name}: w = {model.coef_[0].round(2)}\n  {model.certificate_}")
