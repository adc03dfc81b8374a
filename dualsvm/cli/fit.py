"""``dualsvm fit``."""

from contextlib import nullcontext
from functools import partial
from typing import Annotated, Any

import typer

from dualsvm.cli.messages import BAD_ANSWER
from dualsvm.cli.options import DATA_HELP, flag, raw_options
from dualsvm.data.options import DataOptions
from dualsvm.distributed.cluster import on_cluster
from dualsvm.errors import InputError
from dualsvm.estimators.options import ModelOptions
from dualsvm.progress import showing_progress

_solver = partial(flag, panel="Solver")


def fit(
    data: Annotated[str, typer.Argument(metavar="DATA", help=DATA_HELP)],
    output: Annotated[str, typer.Option("-o", "--output", metavar="MODEL", help="The model file to write.")],
    model: ModelOptions,
    reading: DataOptions,
    cv: Annotated[
        int | None,
        typer.Option(metavar="K", help="Choose among the -C and --gamma values by K-fold cross-validation."),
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

    if jobs == 0:
        raise InputError("--jobs must be 1 or more, or -1 for all cores, not 0.")
    named = {"backend": backend, "tol": tol, "time_limit": time_limit, "cache_size": cache_size}
    solver: dict[str, Any] = {name: value for name, value in named.items() if value is not None}
    if option:
        solver["backend_options"] = raw_options(option)
    with (
        on_cluster(scheduler),
        nullcontext() if jobs is None else parallel_config(n_jobs=jobs),
        showing_progress(),
    ):
        fitted = fit_file(data, output, reading, model, solver, cv, scheduler is not None)
    if as_json:
        terminal.show_json(fit_document(fitted))
    else:
        terminal.show(fit_summary(fitted))
    raise typer.Exit(0 if fitted.estimator.certificate_.certified else BAD_ANSWER)
