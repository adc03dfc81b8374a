"""Seeded random SVM programs, on which a solver's claims of success are checked.

Each seed gives a model, its data, and whether the solver gets the quadratic program centred and scaled, or exactly as
it was built ("as given"). The solver is called once, and ``claims.py`` judges its answer by the residuals of the
optimality conditions. No reference solver is needed, so none can be wrong.
"""

import math
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from dualsvm.backends.base import Options
from dualsvm.backends.table import find_backend, with_added_backends
from dualsvm.comparison.claims import Breach
from dualsvm.comparison.document import Block, Paragraph, Table, plain_text, plain_values
from dualsvm.comparison.isolation import Lost, Watch, isolated
from dualsvm.comparison.plan import Plan, Study, model_name
from dualsvm.comparison.runner import Interrupted
from dualsvm.comparison.solving import solve_alone
from dualsvm.constraints import Bounds
from dualsvm.data.words import counted
from dualsvm.errors import InputError, UnavailableError
from dualsvm.estimators import LOSSES, MODELS, build_problems, input_errors
from dualsvm.solve import Settings

FORMAT = 1
"""The version of the JSON that ``FuzzReport.to_dict`` gives."""
MOST_VARIABLES = 1500
"""The most variables that a random program is drawn with."""
SECONDS_PER_CALL = 2.0
"""The time limit for one backend on one program."""

_LARGE_ROWS = 300
"""A program with more training rows than this counts as large when ``_seeds`` shares out the time."""
_MODELS = ("svc", "svc", "svc", "svr", "nu-svc", "nu-svr", "one-class", "linear-svc", "linear-svr")
"""The models to draw from. "svc" is repeated so that it is drawn three times as often."""
_RESULTS = ("right", "false claims", "gave up", "timed out", "crashed", "refused")
"""What can become of one backend's call on one program. Only a false claim makes the run fail."""


@dataclass(frozen=True)
class FalseClaims:
    """One backend's false claims of one kind, and the smallest program on which it made one.

    Attributes:
        backend: Its name.
        kind: The optimality condition that fails.
        seed: The seed of the smallest program. ``fuzz(seed=...)`` starts at it.
        seeds: The seeds of all the programs on which it made such a claim, the smallest program first.
        problem: The smallest program, in words.
        residual: The relative residual of the answer to it.
    """

    backend: str
    kind: str
    seed: int
    seeds: tuple[int, ...]
    problem: str
    residual: float


@dataclass(frozen=True, repr=False)
class FuzzReport:
    """What ``fuzz`` found. ``print`` it, read ``ok`` and ``to_dict()``, or give it to ``shrink``.

    Attributes:
        findings: The false claims, grouped by backend and kind.
        counts: For each backend, on how many programs it was right, made a false claim, gave up, timed out or
            crashed, and how many it refused.
        seed: The seed of the first program.
        seconds: How long the run took.
        interrupted: Whether Ctrl-C ended it.
        plan: The backends and their options.
    """

    findings: tuple[FalseClaims, ...]
    counts: dict[str, dict[str, int]]
    seed: int
    seconds: float
    interrupted: bool
    plan: Plan = field(repr=False)

    @property
    def ok(self) -> bool:
        """Whether no backend made a false claim."""
        return not self.findings

    @property
    def message(self) -> str:
        programs = counted(max(sum(each.values()) for each in self.counts.values()), "program")
        found = counted(sum(len(each.seeds) for each in self.findings), "false claim")
        run = f"{programs}, in {self.seconds:.0f} s from seed {self.seed}"
        advice = "--seed with a finding's seed starts at its program."
        return f"no false claim of success on {run}." if self.ok else f"{found} of success on {run}. {advice}"

    def blocks(self) -> list[Block]:
        rows = [(name, *map(str, (sum(n.values()), *n.values()))) for name, n in self.counts.items()]
        blocks: list[Block] = [Table(("backend", "programs", *_RESULTS), "w" + "n" * 7, rows)]
        for each in self.findings:
            kind = f"{each.backend}, on {counted(len(each.seeds), 'program')}: {each.kind}."
            smallest = f"The smallest is seed {each.seed}, with residual {each.residual:.1e}: {each.problem}."
            blocks.append(Paragraph([kind, smallest]))
        return [*blocks, Paragraph([self.message], "pass" if self.ok else "failed")]

    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints, in the types of strict JSON."""
        backends = {}
        for name, counts in self.counts.items():
            own = {result.replace(" ", "_"): count for result, count in counts.items()}
            version = find_backend(name.partition(":")[0]).version()
            backends[name] = {"version": version, "programs": sum(counts.values()), **own}
        findings = [{"count": len(each.seeds), **asdict(each)} for each in self.findings]
        run = {"seed": self.seed, "seconds": self.seconds, "interrupted": self.interrupted}
        document = {"format": FORMAT, "ok": self.ok, "message": self.message, **run}
        return dict(plain_values(document | {"backends": backends, "findings": findings}))

    def __str__(self) -> str:
        return plain_text(self.blocks())

    def __repr__(self) -> str:
        return f"<FuzzReport: {self.message}>"

    def __bool__(self) -> bool:
        """So that ``assert fuzz(...)`` can fail."""
        return self.ok


def fuzz(
    backends: Sequence[str],
    seconds: float = 60,
    seed: int = 0,
    *,
    programs: int | None = None,
    options: Mapping[str, Options] | None = None,
    isolate: bool = True,
    progress: Callable[[str], None] | None = None,
) -> FuzzReport:
    """Look for false claims of success, on random programs of every model.

    The programs vary in size (4 to 1,500 variables), scale, rank, ties and bounds. Half are scaled as in a fit, and
    half reach the solver as they were built. Each backend gets one call on each, with a time limit of 2 s. Giving up,
    timing out and crashing are counted, but only a false claim is a finding.

    Args:
        backends: The backends' names, as for ``compare``. They share the time, and get the same programs.
        seconds: No program is started after this long.
        seed: The seed of the first program. Each seed determines the next.
        programs: Stop after this many, for a run that repeats exactly.
        options: The solvers' native options by backend, as for ``compare``.
        isolate: Whether to solve in a worker process, so that a crash or a hang does not end the run.
        progress: Called with a line of progress after each solve.

    Returns:
        The report, whose ``ok`` is false if a backend made a false claim. After Ctrl-C, the
        ``KeyboardInterrupt`` has it as its attribute ``report``.

    Raises:
        InputError: For an unknown backend, or a bad option, time or seed.
        UnavailableError: If a backend that was named cannot run on this machine.

    Example:
        >>> fuzz(["clarabel"], programs=3).ok
        True
    """
    with input_errors():
        check_scalar(seconds, "seconds", Real, min_val=0, include_boundaries="neither")
        check_scalar(seed, "seed", Integral, min_val=0)
        check_scalar(1 if programs is None else programs, "programs", Integral, min_val=1)
    plan = Plan(backends=backends or (), options=options or {}, time_limit=SECONDS_PER_CALL, isolate=isolate)
    settings = replace(plan, single_call=True).settings(None)
    for name in plan.named:
        if reason := find_backend(settings[name].backend).unusable():
            raise UnavailableError(f"The {name} backend is unavailable: {reason}.")

    began, run = time.monotonic(), with_added_backends(_trial)
    seeds = islice(_seeds(seed, began + seconds, ration=programs is None), programs)
    tasks = ((name, each) for each in seeds for name in settings)

    def work(task: tuple[str, int], watch: Watch = lambda seconds: None) -> Any:
        return run(settings[task[0]], task[1], watch)

    counts, interrupted = {name: dict.fromkeys(_RESULTS, 0) for name in settings}, False
    groups = defaultdict[tuple[str, str], list[tuple[int, int, float]]](list)
    trials = isolated(work, tasks, 1) if isolate else ((each, work(each)) for each in tasks)
    try:
        with closing(trials):
            for (name, own_seed), trial in trials:
                lost = isinstance(trial, Lost) and ("timed out" if trial.timed_out else "crashed")
                result, claim = (lost, None) if lost else trial
                counts[name][result] += 1
                if claim:
                    groups[name, claim[1].condition].append((claim[0], own_seed, claim[1].residual))
                if progress:
                    progress(f"{sum(counts[name].values()):,} programs, {counted(len(groups), 'finding')}")
    except KeyboardInterrupt:
        interrupted = True
    findings = []
    for (name, kind), group in sorted(groups.items()):
        _, found, residuals = zip(*sorted(group), strict=True)
        smallest = random_study(found[0])[0].name
        findings.append(FalseClaims(name, kind, found[0], found, smallest, residuals[0]))
    report = FuzzReport(tuple(findings), counts, seed, time.monotonic() - began, interrupted, plan)
    if interrupted:
        raise Interrupted(report)
    return report


def _seeds(seed: int, deadline: float, ration: bool) -> Iterator[int]:
    """The programs' seeds, until ``deadline``.

    Each is drawn at random from the one before. So a run can start at any of them, and runs from the seeds 0 and 1 do
    not overlap, as they would if seeds counted up.

    With ``ration``, large programs are skipped while they have taken more time than the small ones. Otherwise a slow
    solver would spend nearly all of its time on a few.
    """
    spent = {True: 0.0, False: 0.0}
    while (began := time.monotonic()) < deadline:
        is_large = ration and len(random_study(seed)[0].X) > _LARGE_ROWS
        if not (is_large and spent[True] > spent[False]):
            yield seed
            spent[is_large] += time.monotonic() - began
        seed = int(np.random.default_rng([1, seed]).integers(10**12))


def _trial(settings: Settings, seed: int, watch: Watch) -> tuple[str, tuple[int, Breach] | None]:
    """Solve the program of ``seed``. Returns one of ``_RESULTS`` and, for a false claim, its size and the breach."""
    study, as_given = random_study(seed)
    program = build_problems(study.estimator, study.X, study.y, **study.fit_params)[0].program
    run = solve_alone(settings.backend, program, replace(settings, as_given=as_given), watch)
    if run.log.false_claim:
        return "false claims", (len(program), run.log.false_claim)
    if run.claims_success or run.status == "ok":
        return "right", None
    known = {"timed out": "timed out", "unavailable": "refused"}
    return known.get(run.status, "crashed" if run.crashed else "gave up"), None


# The generator. A change to it changes the program that each seed stands for.


def random_study(seed: int) -> tuple[Study, bool]:
    """The model and the data of ``seed``, and whether the solver gets their program with no centring or scaling."""
    random = np.random.default_rng(seed)
    while True:
        # A draw can be one that dualsvm refuses, such as a ν that the classes' balance does not allow.
        with suppress(InputError), warnings.catch_warnings(action="ignore"):
            study, as_given = _draw(random), bool(random.random() < 0.5)
            build_problems(study.estimator, study.X, study.y, **study.fit_params)
            return replace(study, name=f"{study.name}; {'as given' if as_given else 'scaled'}"), as_given


def _draw(random: np.random.Generator) -> Study:
    spec = MODELS[random.choice(_MODELS)]
    # Most programs are small, so that many fit in the time. One in twenty has over 1,000 variables.
    variables = 4 * (MOST_VARIABLES / 4) ** (random.random() ** 1.5)
    rows, traits = int(variables / (2 if spec.task == "regression" else 1)), list[str]()

    def sometimes(share: float, trait: str) -> bool:
        traits.extend([trait] * (chosen := random.random() < share))
        return chosen

    def power_of_ten(low: float, high: float) -> float:
        return float(f"{10 ** random.uniform(low, high):.1g}")

    X = random.normal(size=(rows, int(power_of_ten(0, 2.3 if random.random() < 0.2 else 1.3))))
    if X.shape[1] > 2 and sometimes(0.25, "low rank"):
        X = X[:, :2] @ random.normal(size=(2, X.shape[1]))
    if sometimes(0.2, "whole numbers"):
        X = X.round()
    if sometimes(0.2, "repeated rows"):
        X = X[random.integers(rows // 2 + 1, size=rows)]
    is_hard = spec.name == "svc" and random.random() < 0.1
    y = X @ random.normal(size=X.shape[1]) / np.sqrt(X.shape[1])
    y += (not is_hard) * random.choice([0, 0.3, 1, 3]) * random.normal(size=rows)
    unit = power_of_ten(-3, 3) if spec.task == "regression" and random.random() < 0.3 else 1.0
    y = unit * y if spec.task == "regression" else 1.0 * (y > np.quantile(y, random.uniform(0.5, 0.9)))
    if sometimes(0.15, "columns of unequal size"):
        X = X * 10 ** random.uniform(-2, 2, X.shape[1])
    if sometimes(0.1, "off centre"):
        X = X + power_of_ten(0, 2)
    if sometimes(0.35, f"features × {(factor := power_of_ten(-4, 4)):g}"):
        X = X * factor
    weight = 10 ** random.uniform(-1.5, 1.5, rows) if sometimes(0.25, "weighted") else None

    drawn = {
        "C": math.inf if is_hard else power_of_ten(*((-2, 2) if random.random() < 0.5 else (-7, 7))),
        "nu": round(random.uniform(0.02, 0.9), 2),
        "epsilon": unit * random.choice([0, 0.1, 1]).item(),
        "fit_intercept": is_hard or random.random() < 0.85,
        "loss": LOSSES.get(spec.task, ("", ""))[random.integers(2)],
    }
    parameters = {name: drawn[name] for name in spec.parameters if name in drawn}
    if not spec.is_linear:
        kernel = str(random.choice(["linear", "linear", "rbf", "rbf", "poly", "laplacian"]))
        distance = np.abs(X).sum(axis=1).mean() if kernel == "laplacian" else (X**2).sum(axis=1).mean()
        gamma = float(f"{power_of_ten(-3, 1) / (distance or 1):.1g}")
        parameters |= {"kernel": kernel, "gamma": gamma, "coef0": 1.0}
    if spec.takes_constraints and parameters.get("kernel", "linear") == "linear" and random.random() < 0.15:
        parameters["constraints"] = None if is_hard else [Bounds(lower=0)]
    estimator = spec.estimator_class(**parameters)
    name = f"{model_name(estimator)}; {', '.join([f'{rows:,} × {X.shape[1]}', *traits])}"
    return Study(name, estimator, X, None if spec.task == "none" else y, {"sample_weight": weight})
