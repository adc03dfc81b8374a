"""What the benchmark fits: public files from a folder, or synthetic data where there is no folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from dualsvm.data.options import DataOptions
from dualsvm.data.training import read_data


@dataclass(frozen=True)
class Case:
    """A data set and a model. ``data`` is a file's name without its endings, or ``KIND:ROWSxCOLUMNS``."""

    data: str
    kernel: str = "rbf"
    C: float = 1.0
    scale: str = "none"
    model: str = "SVC"
    backend: str = "auto"

    @property
    def name(self) -> str:
        return self.data + (f", {self.scale}" if self.scale != "none" else "") + f", C={self.C:g}"

    def file(self, folder: Path | None) -> Path | None:
        found = (
            [] if folder is None else sorted(folder.glob(f"{self.data}*"), key=lambda path: len(path.name))
        )
        return found[0] if found else None

    def load(self, folder: Path | None) -> tuple[Any, Any]:
        if ":" in self.data:
            kind, shape = self.data.split(":")
            return synthetic(kind, *map(int, shape.split("x")))
        task = "regression" if "SVR" in self.model else "classes"
        data = read_data(str(self.file(folder)), DataOptions(scale=self.scale), task)
        # LIBSVM and oneDAL are both far quicker on dense rows, so every program gets those.
        X = data.X.toarray() if sparse.issparse(data.X) else data.X
        return np.ascontiguousarray(X), np.unique(data.y, return_inverse=True)[
            1
        ] if task == "classes" else data.y


def synthetic(kind: str, rows: int, columns: int) -> tuple[Any, Any]:
    random = np.random.default_rng(0)
    if kind == "text":  # Word frequencies that follow Zipf's law, weighted by tf-idf.
        from sklearn.feature_extraction.text import TfidfTransformer

        words = (columns ** random.random((rows, 100))).astype(np.int32).ravel() - 1
        where = np.arange(rows, dtype=np.int32).repeat(100), words
        X = TfidfTransformer().fit_transform(sparse.csr_matrix((np.ones(len(words)), where), (rows, columns)))
    else:
        X = random.standard_normal((rows, columns))
    score = X @ random.standard_normal(columns)
    score = (score - score.mean()) / score.std()
    if kind == "wave":
        return X, np.sin(2 * score) + 0.2 * random.standard_normal(rows)
    return X, (score + 0.3 * random.standard_normal(rows) > 0).astype(int)


PUBLIC = {
    "rbf": [
        Case("svmguide1", scale="minmax"),
        Case("phishing"),
        Case("magic04", scale="standard"),
        Case("magic04", scale="standard", C=100),
        Case("a9a"),
        Case("w8a"),
        Case("letter"),
    ],
    "linear": [
        Case("magic04", "linear", scale="standard"),
        Case("magic04", "linear", scale="standard", C=100),
        Case("a9a", "linear"),
        Case("phishing", "linear"),
        Case("w8a", "linear"),
    ],
    "models": [
        Case("abalone_scale", model="SVR"),
        Case("cpusmall", scale="standard", model="SVR"),
        Case("abalone_scale", model="NuSVR"),
        Case("phishing", model="NuSVC"),
        Case("magic04", scale="standard", model="OneClassSVM"),
    ],
}

SYNTHETIC = {
    "rbf": [Case("noisy:5000x20"), Case("noisy:20000x20")],
    "linear": [Case("noisy:20000x20", "linear")],
    "models": [
        *(Case("wave:5000x10", model=model) for model in ("SVR", "NuSVR", "OneClassSVM")),
        Case("noisy:5000x20", model="NuSVC"),
    ],
}


def cases(section: str, folder: Path | None) -> list[Case]:
    """The section's public sets that are in the folder, or else its synthetic ones."""
    return [case for case in PUBLIC[section] if case.file(folder)] or SYNTHETIC[section]
