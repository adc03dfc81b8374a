"""A risk score in which no measurement may count in the patient's favour: w ≥ 0."""

import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dualsvm import SVC
from dualsvm.constraints import Bounds

X, benign = load_breast_cancer(return_X_y=True, as_frame=True)
X, malignant = X.iloc[:200, :10], benign[:200] == 0

table, accuracy = pd.DataFrame(index=X.columns), {}
for name, constraints in {"free": [], "signed": [Bounds(lower=0)]}.items():
    pipeline = make_pipeline(StandardScaler(), SVC(kernel="linear", constraints=constraints))
    accuracy[name] = cross_val_score(pipeline, X, malignant).mean()
    model = pipeline.fit(X, malignant)[-1]
    table[name] = model.coef_[0]

# A bound has a price only where it holds the weight back.
table["shadow price"] = model.shadow_prices_[0]
print(table.round(3))
print(f"Cross-validated accuracy: {accuracy['free']:.3f} free, {accuracy['signed']:.3f} signed")
print(model.certificate_)
