"""What it costs in accuracy to bring two groups' mean scores together, on synthetic data."""

import numpy as np
import pandas as pd

from dualsvm import SVC
from dualsvm.constraints import Parity

random = np.random.default_rng(0)
group = random.random(2300) < 0.5
X = random.normal(size=(2300, 3))
X[:, 0] += 2 * group - 1  # The group is no feature, but the first feature gives it away.
y = X[:, 0] + X[:, 1] + 0.5 * random.normal(size=2300) > 0
train, test = slice(300), slice(300, None)


def difference(values, rows):
    return values[group[rows]].mean() - values[~group[rows]].mean()


lines = {}
for limit in (4, 1.5, 1, 0.5, 0.25, 0):
    model = SVC(constraints=[Parity(limit)]).fit(X[train], y[train], sensitive=group[train])
    lines[limit] = {
        "score gap (train)": difference(model.decision_function(X[train]), train),
        "shadow price": model.shadow_prices_[0],
        "approval gap (test)": difference(model.predict(X[test]), test),
        "accuracy (test)": model.score(X[test], y[test]),
    }
table = pd.DataFrame(lines).T.rename_axis("limit")
print(table.to_string(float_format="{:z.3f}".format))
