"""What the benchmark fits."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import sets
from sklearn.preprocessing import minmax_scale, scale

SCALINGS = {"none": lambda X: X, "standard": scale, "minmax": minmax_scale}


@dataclass(frozen=True)
class Case:
    """A data set and a model. Everything else has its default."""

    data: str
    scale: str = "none"
    kernel: str = "rbf"
    C: float = 1.0
    model: str = "SVC"
    backend: str = "auto"

    @property
    def name(self) -> str:
        usual = ("SVC", "auto", "none", "C=1")
        words = (self.model, self.backend, self.data, self.scale, f"C={self.C:g}")
        return ", ".join(word for word in words if word not in usual)

    def load(self, folder: Path | None) -> tuple[Any, Any]:
        X, y = sets.load(self.data, folder, "SVR" in self.model)
        return SCALINGS[self.scale](X), y


def linear(cases: list[Case]) -> list[Case]:
    return [replace(case, kernel="linear") for case in cases]


EVERYDAY = [
    Case("iris"),
    Case("wine", "standard"),
    Case("sonar_scale"),
    Case("heart_scale"),
    Case("ionosphere_scale"),
    Case("breast_cancer", "standard"),
    Case("australian", "standard"),
    Case("diabetes", "standard"),
    Case("vehicle"),
    Case("german", "standard"),
    Case("splice", "standard"),
    Case("svmguide3", "standard"),
    Case("winequality", "standard"),
    Case("a1a"),
    Case("digits"),
    Case("w1a"),
    Case("eleven:3000x20"),
    Case("svmguide1", "standard"),
    Case("mushrooms"),
    Case("phishing"),
]

SEARCHED = [Case("heart_scale"), Case("breast_cancer", "standard"), Case("vehicle"), Case("digits")]

WIDE = [Case("fashion", C=10), Case("noisy:5000x600"), Case("embeddings")]

MANY_CLASSES = [Case("classes:1200x20"), Case("classes:1200x500")]

LARGE = [
    Case("noisy:5000x20"),
    Case("noisy:6000x100"),
    Case("cpusmall", "standard", model="SVR"),
    Case("noisy:10000x5"),
    Case("phishing"),
    Case("letter"),
    Case("noisy:15000x40"),
    Case("magic04", "standard"),
    Case("magic04", "standard", C=100),
]

LARGE_LINEAR = linear([Case("magic04", "standard"), Case("a9a"), Case("w8a")])

OTHER_MODELS = [
    Case("wave:300x10", model="SVR"),
    Case("abalone_scale", model="SVR"),
    Case("german", "standard", model="NuSVR"),
    Case("abalone_scale", model="NuSVR"),
    Case("german", "standard", model="NuSVC"),
    Case("vehicle", model="NuSVC"),
    Case("breast_cancer", "standard", model="OneClassSVM"),
]
