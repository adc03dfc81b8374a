"""The benchmark's data: public files from a folder, scikit-learn's bundled sets, and synthetic ones."""

import gzip
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import datasets

from dualsvm.data.options import DataOptions
from dualsvm.data.training import read_data

BUNDLED = ("iris", "wine", "breast_cancer", "digits")
FILES = {
    "fashion": "train-images-idx3-ubyte.gz",
    "reviews": "combined_movie_reviews.csv",
    "embeddings": "combined_movie_reviews.csv",
}


def find(name: str, folder: Path | None) -> Path | None:
    """The file of a public set. ``name`` has no endings."""
    found = [] if folder is None else folder.glob(FILES.get(name, f"{name}*"))
    return min(
        (path for path in found if ".t" not in path.suffixes), key=lambda path: len(path.name), default=None
    )


def is_available(name: str, folder: Path | None) -> bool:
    return ":" in name or name in BUNDLED or find(name, folder) is not None


@cache
def load(name: str, folder: Path | None, regression: bool = False) -> tuple[Any, Any]:
    """X and y. ``name`` can also be ``KIND:ROWSxCOLUMNS``, for synthetic data."""
    if ":" in name:
        kind, shape = name.split(":")
        return synthetic(kind, *map(int, shape.split("x")))
    if name in BUNDLED:
        return getattr(datasets, f"load_{name}")(return_X_y=True)
    if name in FILES:
        return {"fashion": fashion, "reviews": reviews, "embeddings": embeddings}[name](find(name, folder))
    data = read_data(str(find(name, folder)), DataOptions(), "regression" if regression else "classes")
    # LIBSVM and oneDAL are both far quicker on dense rows, so every program gets those.
    X = np.ascontiguousarray(data.X.toarray() if sparse.issparse(data.X) else data.X)
    return X, data.y if regression else np.unique(data.y, return_inverse=True)[1]


def fashion(images: Path) -> tuple[Any, Any]:
    """The first 5,000 images of Fashion-MNIST, with pixels from 0 to 1."""
    pixels = np.frombuffer(gzip.decompress(images.read_bytes()), np.uint8, offset=16).reshape(-1, 784)
    labels = gzip.decompress(images.with_name("train-labels-idx1-ubyte.gz").read_bytes())
    return pixels[:5000] / 255, np.frombuffer(labels, np.uint8, offset=8)[:5000].astype(int)


@cache
def reviews(path: Path) -> tuple[Any, Any]:
    """Film reviews as tf-idf."""
    import pandas as pd
    from sklearn.feature_extraction.text import TfidfVectorizer

    table = pd.read_csv(path)
    return TfidfVectorizer(min_df=2).fit_transform(table["text"]), table["label"].to_numpy()


def embeddings(path: Path) -> tuple[Any, Any]:
    """8,000 of the reviews as 384 SVD components, in rows of length 1."""
    from sklearn.decomposition import TruncatedSVD
    from sklearn.preprocessing import normalize

    X, y = reviews(path)
    rows = np.random.default_rng(0).permutation(len(y))[:8000]
    return normalize(TruncatedSVD(384, n_iter=2, random_state=0).fit_transform(X[rows])), y[rows]


def synthetic(kind: str, rows: int, columns: int) -> tuple[Any, Any]:
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, columns))
    if kind == "classes":  # Six rows around each centre.
        y = np.arange(rows) // 6
        return X + random.standard_normal((y[-1] + 1, columns))[y], y
    if kind == "eleven":
        return datasets.make_classification(rows, columns, n_informative=10, n_classes=11, random_state=0)
    score = X @ random.standard_normal(columns)
    score = (score - score.mean()) / score.std()
    if kind == "wave":
        return X, np.sin(2 * score) + 0.2 * random.standard_normal(rows)
    return X, (score + 0.3 * random.standard_normal(rows) > 0).astype(int)
