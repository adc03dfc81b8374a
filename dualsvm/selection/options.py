"""A model as the command line describes it. Importing this loads no heavy library."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any

from dualsvm.data.options import check_option, flag_of
from dualsvm.data.words import listing
from dualsvm.errors import InputError

_TRANSLATED = ("model", "kernel", "C", "gamma", "class_weight", "no_intercept", "positive", "negative")
"""The options that an estimator does not take unchanged. Any other is the parameter of the same name."""


def kernel_options() -> dict[str, tuple[str, ...]]:
    """For each kernel's name, the options of ``ModelOptions`` that apply to it."""
    from dualsvm.problem.kernels import KERNELS

    uses = {}
    for name, kind in KERNELS.items():
        # Only a kernel that can be indefinite takes --indefinite. The polynomial kernel can be so only if coef0 is
        # negative, so each kernel is asked with coef0 = −1.
        indefinite = () if kind(coef0=-1.0).semidefinite else ("indefinite",)
        uses[name] = kind.parameters + ("positive", "negative") * kind.is_linear + indefinite
    return uses


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """One model, or a grid over C and gamma. None or an empty tuple leaves the estimator's default.

    The values are checked by the estimators' own rules. What is checked here is only that the options fit together.
    """

    model: str = "svc"
    C: tuple[float, ...] = ()
    kernel: str = "linear"
    gamma: tuple[float | str, ...] = ()
    degree: int | None = None
    coef0: float | None = None
    nu: float | None = None
    epsilon: float | None = None
    loss: str | None = None
    penalty: str | None = None
    multi_class: str | None = None
    intercept_scaling: float | None = None
    class_weight: str | None = None
    no_intercept: bool = False
    indefinite: str | None = None
    positive: tuple[str, ...] = ()
    negative: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        from dualsvm.estimators import LOSSES, MODELS, check_parameters

        self._check_uses("model", {name: spec.options for name, spec in MODELS.items()})
        self._check_uses("kernel", kernel_options())
        if self.spec.is_linear:
            check_option("kernel", self.kernel, self.kernel == "linear", f"linear for {self.model}")
        for name in "loss", "multi_class":
            if (word := getattr(self, name)) is not None:
                object.__setattr__(self, name, word.replace("-", "_"))
        if self.loss is not None:
            losses = LOSSES[self.spec.task]
            check_option("loss", self.loss, self.loss in losses, " or ".join(losses))
        object.__setattr__(self, "gamma", tuple(map(number_or_text, self.gamma)))
        grid = [(name, value) for name in ("C", "gamma") for value in getattr(self, name)]
        for name, value in [*grid, *self._parameters().items()]:
            try:
                check_parameters({name: value})
            except InputError as error:
                raise InputError(str(error).replace(f"The '{name}' parameter", flag_of(name))) from None
        self._weights_by_name()

    @property
    def spec(self) -> Any:
        """The model's ``ModelSpec``."""
        from dualsvm.estimators import MODELS

        return MODELS[self.model]

    def estimators(self, feature_names: Sequence[str], labels: Iterable[Any] | None = None) -> list[Any]:
        """An unfitted estimator for each C and gamma; gamma varies faster.

        The names in ``--positive`` and ``--negative`` are looked up in ``feature_names``, and those in
        ``--class-weight`` in ``labels``, which may be all of y.
        """
        shared = self._parameters()
        if self.class_weight is not None:
            shared["class_weight"] = self.class_weights(() if labels is None else labels)
        if self.no_intercept:
            shared["fit_intercept"] = False
        if self.positive or self.negative:
            shared["constraints"] = [self._bounds(feature_names)]
        Cs, gammas = ([{key: value} for value in getattr(self, key)] or [{}] for key in ("C", "gamma"))
        return [self.spec.estimator_class(**shared, **C, **gamma) for C in Cs for gamma in gammas]

    def _parameters(self) -> dict[str, Any]:
        """The options that were given and that the estimator takes unchanged."""
        given = {key: each for key, each in vars(self).items() if each is not None and key not in _TRANSLATED}
        return given if self.spec.is_linear else given | {"kernel": self.kernel}

    def _check_uses(self, kind: str, uses: dict[str, tuple[str, ...]]) -> None:
        """Refuse an option that some other model or kernel takes, but not the chosen one.

        ``kind`` is "model" or "kernel", and ``uses`` gives the options that each model or kernel takes.
        """
        chosen = getattr(self, kind)
        check_option(kind, chosen, chosen in uses, f"one of {', '.join(uses)}")
        for field in fields(self):
            users = [name for name, options in uses.items() if field.name in options]
            if users and chosen not in users and getattr(self, field.name) != field.default:
                remedy = f"Leave it out, or choose --{kind} {' or '.join(users)}."
                raise InputError(f"--{kind} {chosen} has no use for {flag_of(field.name)}. {remedy}")

    def _weights_by_name(self) -> dict[str, float]:
        """The weights that ``--class-weight LABEL=WEIGHT,...`` lists, if any, keyed by each label's text."""
        if self.class_weight is None or self.class_weight == "balanced":
            return {}
        weights = {}
        for item in self.class_weight.split(","):
            label, _, text = (part.strip() for part in item.rpartition("="))
            is_weight = isinstance(weight := number_or_text(text), float) and 0 <= weight < math.inf
            is_valid = is_weight and bool(label) and label not in weights
            check_option("class_weight", item, is_valid, "balanced, or LABEL=WEIGHT,... with each label once")
            weights[label] = float(text)
        return weights

    def class_weights(self, labels: Iterable[Any]) -> str | dict[Any, float] | None:
        """The estimators' ``class_weight``, keyed by the members of ``labels`` that the option's text names."""
        if self.class_weight in (None, "balanced"):
            return self.class_weight
        classes = sorted(label.item() if hasattr(label, "item") else label for label in set(labels))
        given = self._weights_by_name()
        return {classes[_position(name, classes, "class_weight", "class")]: given[name] for name in given}

    def _bounds(self, feature_names: Sequence[str]) -> Any:
        """The constraint that the weights of the ``positive`` features are ≥ 0, and those of the ``negative`` ≤ 0."""
        import numpy as np

        from dualsvm.constraints import Bounds

        def side(option: str, unbounded: float) -> Any:
            bound, names = np.full(len(feature_names), unbounded), getattr(self, option)
            bound[[_position(name, feature_names, option, "feature") for name in names]] = 0.0
            return bound if names else None

        return Bounds(lower=side("positive", -math.inf), upper=side("negative", math.inf))


def _position(name: str, values: Sequence[Any], option: str, noun: str) -> int:
    """Where ``name`` is among labels or feature names: an exact match, or the only one that differs in case."""
    matches = [i for i, value in enumerate(values) if value in (name, number_or_text(name))]
    matches = matches or [i for i, value in enumerate(values) if str(value).casefold() == name.casefold()]
    if len(matches) != 1:
        raise InputError(f"{flag_of(option)}: there is no {noun} {name!r}. There are {listing(values, 20)}.")
    return matches[0]


def number_or_text(text: float | str) -> float | str:
    """``text`` as a float if it spells one, and otherwise unchanged."""
    try:
        return float(text)
    except ValueError:
        return text
