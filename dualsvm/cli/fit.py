"""``dualsvm fit``."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from dualsvm._util.progress import showing_progress
from dualsvm.cli.messages import BAD_ANSWER
from dualsvm.cli.options import DATA_HELP, flag, raw_options
from dualsvm.data.options import DataOptions
from dualsvm.errors import InputError
from dualsvm.estimators.distributed.cluster import on_cluster
from dualsvm.estimators.options import ModelOptions

_search, _solver = partial(flag, panel="Search"), partial(flag, panel="Solver")


def fit(
    data: Annotated[str, typer.Argument(metavar="DATA", help=DATA_HELP)],
    output: Annotated[str, typer.Option("-o", "--output", metavar="MODEL", help="The model file to write.")],
    model: ModelOptions,
    reading: DataOptions,
    probability: Annotated[
        bool, flag("--probability", "", "Also fit what 'predict --probabilities' needs.")
    ] = False,
    cv: Annotated[
        str | None,
        _search("--cv", "K|loo", "Choose among the -C and --gamma values by K folds, or by leave-one-out."),
    ] = None,
    scoring: Annotated[
        str | None, _search("--scoring", "NAME", "A scorer of scikit-learn's. Default: accuracy, or rmse.")
    ] = None,
    plot: Annotated[
        Path | None, _search("--plot", "FILE", "Draw the scores as a heat map: .png, .svg, .pdf or .jpg.")
    ] = None,
    as_json: Annotated[bool, flag("--json", "", "Print the summary as JSON.")] = False,
    backend: Annotated[
        str | None, _solver("--backend", "NAME", "See 'dualsvm backends'. Default: auto.")
    ] = None,
    tol: Annotated[float | None, _solver("--tol", "T", "The relative gap to prove. Default: 1e-6.")] = None,
    time_limit: Annotated[float | None, _solver("--time-limit", "S", "Seconds for each fit.")] = None,
    option: Annotated[
        list[str] | None, _solver("--option", "BACKEND.KEY=VALUE", "A backend's own option. Repeatable.")
    ] = None,
    cache_size: Annotated[
        float | None, _solver("--cache-size", "MB", "Memory for the kernel. Default: 200.")
    ] = None,
    jobs: Annotated[
        int | None, _solver("--jobs", "N", "The most folds or class pairs at once; -1 for all cores.")
    ] = None,
    scheduler: Annotated[str | None, _solver("--scheduler", "ADDRESS", "Run on this Dask cluster.")] = None,
) -> None:
    """Fit and certify a model, and write it to a file. Exits with 1 if the fit is not certified."""
    from joblib import parallel_config

    from dualsvm.fitting.from_file import fit_file
    from dualsvm.report import terminal
    from dualsvm.report.fit import fit_document, fit_summary
    from dualsvm.report.plots import figures
    from dualsvm.storage import atomic

    if jobs == 0:
        raise InputError("--jobs must be 1 or more, or -1 for all cores, not 0.")
    if cv is None and (scoring is not None or plot):
        raise InputError(
            f"{'--plot' if plot else '--scoring'} needs --cv K or --cv loo. Add one, or leave it out."
        )
    folds = None if cv is None else _folds(cv)
    if plot:
        if plot.resolve() == Path(output).resolve():
            raise InputError("--plot and -o name the same file. Give each its own.")
        atomic.check_apart(data, plot)
        figures.check_destination(plot)
    named = {"backend": backend, "tol": tol, "time_limit": time_limit, "cache_size": cache_size}
    solver: dict[str, Any] = {name: value for name, value in named.items() if value is not None}
    if probability:
        solver["probability"] = True
    if option:
        solver["backend_options"] = raw_options(option)
    with (
        on_cluster(scheduler),
        nullcontext() if jobs is None else parallel_config(n_jobs=jobs),
        showing_progress(),
    ):
        fitted = fit_file(data, output, reading, model, solver, folds, scheduler is not None, scoring)
    if plot and fitted.selection:
        figures.save(figures.search_figure(fitted.selection), plot)
    if as_json:
        terminal.show_json(fit_document(fitted))
    else:
        terminal.show(fit_summary(fitted))
    raise typer.Exit(0 if fitted.estimator.certificate_.certified else BAD_ANSWER)


def _folds(text: str) -> int | Literal["loo"]:
    if text.lower() == "loo":
        return "loo"
    try:
        return int(text)
    except ValueError:
        raise InputError(f"--cv must be a number of folds, or loo, not {text!r}.") from None
