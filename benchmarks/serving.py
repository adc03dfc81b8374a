"""The time to predict one raw row with ``read_model``, and to save a wide linear model without its rows.

Run ``python benchmarks/serving.py``. Each latency is the median of 200 calls.
"""

import statistics
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from dualsvm import SVC, read_model, save
from dualsvm.data.options import DataOptions
from dualsvm.data.training import read_data
from dualsvm.storage.model import Model


def latencies(width, folder):
    """Milliseconds for a DataFrame and for a dict. The RBF model has 1,000 training rows and two text columns."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(1000, width))).add_prefix("x")
    frame = frame.assign(site=random.choice([*"abc"], 1000), sex=random.choice([*"fm"], 1000))
    frame.assign(y=1 * (frame["x0"] + random.normal(size=1000) > 0)).to_csv(folder / "rows.csv", index=False)
    data = read_data(folder / "rows.csv", DataOptions(scale="standard"))
    save(Model(SVC().fit(data.X, data.y), data.preparation), folder / "model.json")
    model = read_model(folder / "model.json")
    calls = (partial(model.predict, row) for row in (frame[:1], frame[:1].to_dict("records")))
    return [1e3 * statistics.median(timeit.repeat(call, number=1, repeat=200)) for call in calls]


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for width in 10, 100, 1000:
            frame, record = latencies(width, folder)
            print(f"one row of {width:>5,} numbers: DataFrame {frame:.2f} ms, dict {record:.2f} ms")
        X = np.random.default_rng(0).normal(size=(200, 50_000))
        model = SVC(kernel="linear").fit(X, np.arange(200) % 2)
        seconds = timeit.timeit(partial(save, model, folder / "w.json", support_vectors=False), number=1)
        print(f"200 × 50,000, only w: {seconds:.2f} s, {(folder / 'w.json').stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
