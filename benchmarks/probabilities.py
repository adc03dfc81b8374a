"""Fits with probability=True against scikit-learn's: log loss on held-back rows, and speed. Prints Markdown rows."""

import argparse
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import sets
from sklearn import svm
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

import dualsvm

SETS = (
    *sets.BUNDLED,
    "heart_scale",
    "sonar",
    "diabetes",
    "german",
    "vehicle",
    "splice",
    "svmguide1",
    "letter",
)
MOST_ROWS = 3000
SPLITS = 5


def measured(kind: Any, split: list[Any], seed: int) -> tuple[float, float]:
    """The log loss on the test rows, and the seconds that the fit took."""
    train, test, y_train, y_test = split
    scaler = StandardScaler().fit(train)
    train, began = scaler.transform(train), time.perf_counter()
    model = kind(probability=True, random_state=seed).fit(train, y_train)
    seconds = time.perf_counter() - began
    return log_loss(y_test, model.predict_proba(scaler.transform(test))), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of public sets")
    folder = parser.parse_args().data
    warnings.simplefilter("ignore", FutureWarning)
    dualsvm.SVC(probability=True).fit(*sets.load("digits", None))  # Loads the compiled code.
    print("| Set | Rows | Classes | Log loss | Over scikit-learn's | Speed over scikit-learn's |")
    print("|---|---|---|---|---|---|")
    for name in (name for name in SETS if sets.is_available(name, folder)):
        X, y = sets.load(name, folder)
        rows, runs = min(len(y) * 2 // 3, MOST_ROWS), []
        for seed in range(SPLITS):
            split = train_test_split(
                X, y, train_size=rows, test_size=rows // 2, stratify=y, random_state=seed
            )
            runs.append([measured(kind, split, seed) for kind in (dualsvm.SVC, svm.SVC)])
        (loss, seconds), (their_loss, their_seconds) = np.mean(runs, axis=0)
        ratios = f"{loss / their_loss:.3f} | {their_seconds / seconds:.1f}"
        print(f"| {name} | {rows:,} | {len(set(y))} | {loss:.4f} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
