"""What the benchmark fits."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import sets
from sklearn.preprocessing import minmax_scale, scale

SCALINGS = {"none": lambda X: X, "standard": scale, "minmax": minmax_scale}


@dataclass(frozen=True)
class Case:
    """A data set and a model. Everything else has its default, but the peers get ``peer_cache`` megabytes."""

    data: str
    scale: str = "none"
    kernel: str = "rbf"
    C: float = 1.0
    model: str = "SVC"
    backend: str = "auto"
    peer_cache: float = 200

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

WIDE = [Case("fashion", C=10), Case("embeddings")]

MANY_CLASSES = [Case("classes:1200x20"), Case("classes:1200x500")]

LARGE = [
    replace(case, peer_cache=2000)
    for case in (
        Case("svmguide1", "minmax"),
        Case("phishing"),
        Case("magic04", "standard"),
        Case("magic04", "standard", C=100),
        Case("a9a"),
        Case("w8a"),
        Case("letter"),
    )
]

LARGE_LINEAR = linear([LARGE[2], LARGE[4], LARGE[5]])

OTHER_MODELS = [
    Case("wave:300x10", model="SVR"),
    Case("abalone_scale", model="SVR"),
    Case("cpusmall", "standard", model="SVR"),
    Case("wave:300x10", model="NuSVR"),
    Case("abalone_scale", model="NuSVR"),
    Case("breast_cancer", "standard", model="NuSVC"),
    Case("vehicle", model="NuSVC"),
    Case("phishing", model="NuSVC"),
    Case("breast_cancer", "standard", model="OneClassSVM"),
    Case("magic04", "standard", model="OneClassSVM"),
]
