"""The commands that fit and use a model: fit, predict, evaluate, export, influence and plot."""

import re
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import dualsvm
from dualsvm.cli.cluster import on_cluster
from dualsvm.cli.messages import BAD_ANSWER, say, show, showing_progress, warn
from dualsvm.cli.options import DATA_HELP, JSON, ModelFile, flag, raw_options, split_names, switch
from dualsvm.data.options import DataOptions, FormatOptions, StudyOptions, check_option
from dualsvm.errors import InputError
from dualsvm.selection.options import ModelOptions
from dualsvm.storage import atomic

Data = Annotated[str, typer.Argument(metavar="DATA", help=DATA_HELP)]


_search, _solver = partial(flag, panel="Search"), partial(flag, panel="Solver")
_MISSING = flag("--missing", "ACTION", "For missing values: error or impute. Default: as in training.")
_THRESHOLD = flag("--threshold", "T", "Of two classes, predict the second from this score on. Default: 0.")


def fit(
    data: Data,
    model: ModelOptions,
    reading: StudyOptions,
    output: str = flag("-o --output", "MODEL", "The model file to write.", ...),
    probability: bool = switch("--probability", help="Also fit what 'predict --probabilities' needs."),
    w_only: bool = switch("--no-support-vectors", help="Store a linear model without any training row."),
    cv: str | None = _search("--cv", "K|loo", "Choose among -C and --gamma values, or the default grid."),
    scoring: str | None = _search("--scoring", "NAME", "Such as roc_auc or f1. Default: accuracy, or rmse."),
    plot: Path | None = _search("--plot", "FILE", "Draw the scores as a heat map: .png, .svg, .pdf or .jpg."),
    held_out: Path | None = _search("--held-out", "FILE", "Write each row's held-out score as CSV."),
    as_json: bool = JSON,
    backend: str | None = _solver("--backend", "NAME", "See 'dualsvm backends'. Default: auto."),
    tol: float | None = _solver("--tol", "T", "The relative gap to prove. Default: 1e-6."),
    time_limit: float | None = _solver("--time-limit", "S", "Seconds for each fit."),
    option: list[str] | None = _solver("--option", "BACKEND.KEY=VALUE", "A backend's option. Repeatable."),
    cache_size: float | None = _solver("--cache-size", "MB", "Memory for the kernel. Default: 200."),
    jobs: int | None = _solver("--jobs", "N", "The most folds or class pairs at once; -1 for all cores."),
    scheduler: str | None = _solver("--scheduler", "ADDRESS", "Run on this Dask cluster."),
) -> None:
    """Fit and certify a model, and write it to a file. Exits with 1 if the fit is not certified."""
    from joblib import parallel_config

    from dualsvm.comparison.document import csv_text
    from dualsvm.report import figures
    from dualsvm.report.fit import fit_document, fit_summary
    from dualsvm.selection.from_file import fit_file, held_out_scores

    check_option("jobs", jobs, jobs != 0, "1 or more, or -1 for all cores")
    if cv is None and (scoring is not None or plot or held_out):
        raise InputError("Each of --scoring, --plot and --held-out needs --cv. Add it, or leave them out.")
    check_option("cv", cv, cv is None or bool(re.fullmatch(r"(?i)loo|-?[0-9]{1,9}", cv)), "a number or loo")
    folds: Any = cv and (cv.lower() if cv.isalpha() else int(cv))
    written = [Path(each).resolve() for each in (output, plot, held_out) if each]
    if len(set(written)) < len(written):
        raise InputError("Two of -o, --plot and --held-out name the same file. Give each its own.")
    if plot:
        figures.check_destination(plot, data)
    if held_out:
        atomic.check_writable(held_out, data)
    named = {"backend": backend, "tol": tol, "time_limit": time_limit, "cache_size": cache_size}
    more = {"probability": probability or None, "backend_options": raw_options(option or []) or None}
    solver = {name: value for name, value in (*named.items(), *more.items()) if value is not None}
    with on_cluster(scheduler), parallel_config(n_jobs=jobs) if jobs else nullcontext(), showing_progress():
        fitted = fit_file(data, output, reading, model, solver, folds, bool(scheduler), scoring, not w_only)
    if held_out:
        atomic.write_text(held_out, csv_text(held_out_scores(fitted, folds)))
    if plot and fitted.selection:
        figures.save(figures.search_figure(fitted.selection), plot)
    show(fit_document(fitted) if as_json else fit_summary(fitted))
    raise typer.Exit(0 if fitted.estimator.certificate_.certified else BAD_ANSWER)


def predict(
    model: ModelFile,
    data: Data,
    reading: FormatOptions,
    output: str = flag("-o --output", "FILE", "Write here, and not to stdout.", "-"),
    missing: str | None = _MISSING,
    threshold: float | None = _THRESHOLD,
    scores: bool = switch("--scores", help="Write CSV, with the decision values."),
    probabilities: bool = switch("--probabilities", help="Write CSV, with each class's probability."),
    keep: list[str] | None = flag("--keep", "A,B", "Write CSV, with these columns, such as an id."),
) -> None:
    """Print a prediction for each row. If the file has targets, the accuracy or error goes to stderr."""
    from dualsvm.comparison.document import csv_text

    if output != "-":
        atomic.check_writable(output, model, data)
    kept = split_names(keep or [])
    if keep and not kept:
        raise InputError("--keep names no column. Give names or numbers, as in --keep id,name.")
    asked: Any = {"scores": scores, "probabilities": probabilities, "keep": kept, "threshold": threshold}
    predictions = dualsvm.read_model(model).predict(data, reading, imputes(missing), **asked)
    warn(*predictions.rows.warnings)
    columns = predictions.columns if scores or probabilities or kept else None
    text = csv_text([list(columns), *zip(*columns.values(), strict=True)]) if columns else f"{predictions}\n"
    if output == "-":
        print(text, end="", flush=True)
    else:
        atomic.write_text(output, text)
    if predictions.summary:
        say(predictions.summary)


def imputes(missing: str | None) -> bool | None:
    """Whether ``--missing`` asks for imputation. None leaves it to the model."""
    check_option("missing", missing, missing in (None, "error", "impute"), "error or impute when predicting")
    return None if missing is None else missing == "impute"


def evaluate(
    model: ModelFile,
    data: Data,
    reading: FormatOptions,
    missing: str | None = _MISSING,
    threshold: float | None = _THRESHOLD,
    plot: Path | None = flag("--plot", "FILE", "Draw the curves and the confusion matrix, or residuals."),
    as_json: bool = JSON,
) -> None:
    """Score a model on a file that has targets, beside a constant guess."""
    from dualsvm.report import evaluation, figures

    if plot:
        figures.check_destination(plot, model, data)
    found = evaluation.evaluate(dualsvm.read_model(model), data, reading, imputes(missing), threshold)
    warn(*found.warnings)
    if plot:
        figures.save(figures.evaluation_figure(found), plot)
    show(evaluation.evaluation_document(found) if as_json else evaluation.evaluation_summary(found))


def export(
    model: ModelFile,
    output: str = flag("-o --output", "FILE", "The file to write.", ...),
    form: str = flag("--format", "NAME", "libsvm or onnx. Default: libsvm.", "libsvm"),
    number_labels: bool = switch("--number-labels", help="Number the classes from 0, for LIBSVM."),
    prepared: bool = switch("--prepared", help="Export for data that is already encoded and scaled."),
) -> None:
    """Write a model in LIBSVM's format, for svm-predict, or in ONNX."""
    check_option("format", form, form in ("libsvm", "onnx"), "libsvm or onnx")
    if form == "onnx" and number_labels:
        raise InputError("ONNX keeps the classes' own labels. Leave out --number-labels.")
    atomic.check_writable(output, model)
    stored = dualsvm.read_model(model)
    if form == "onnx":
        notes = dualsvm.export_onnx(stored, output, prepared=prepared)
    else:
        notes = dualsvm.export_libsvm(stored, output, number_labels=number_labels, prepared=prepared)
        if output.lower().endswith(".onnx"):
            notes.append(f"{output} is in LIBSVM's format. For ONNX, give --format onnx.")
    for note in notes:
        say(note)


def influence(
    source: Data,
    model: ModelOptions,
    reading: StudyOptions,
    top: int = flag("--top", "N", "How many rows to show. Default: 10.", 10),
    as_json: bool = JSON,
) -> None:
    """List the rows that the others contradict most, by leaving out each row in turn."""
    from dualsvm.data.training import read_data
    from dualsvm.problem.kernels import KERNELS
    from dualsvm.report.fit import influence_document, influence_summary

    check_option("top", top, top >= 1, "1 or more")
    if max(len(model.C), len(model.gamma)) > 1:
        raise InputError("influence takes one -C and one --gamma. To choose them, use 'dualsvm fit --cv'.")
    data = read_data(source, reading, model.spec.task, KERNELS[model.kernel].is_precomputed)
    warn(*data.warnings)
    with showing_progress():
        (estimator,) = model.estimators(data.feature_names, data.y)
        found = dualsvm.leave_one_out(estimator, data.X, data.y, data.weights, groups=data.groups)
    show(influence_document(found, data, top) if as_json else influence_summary(found, data, top))
    raise typer.Exit(0 if found.certified else BAD_ANSWER)


_VIEW_HELP = "plane (features, or a slice) or score. Default: plane up to 2 features or past 2 classes."


def plot(
    model: ModelOptions,
    reading: DataOptions,
    source: str | None = typer.Argument(None, metavar="DATA", help=f"{DATA_HELP} Default: two iris species."),
    output: Path = flag("-o --output", "FILE", "The picture: .png, .svg, .pdf or .jpg.", ...),
    path: bool = switch("--path", help="Draw the margin, the support vectors and w against C."),
    view: str = flag("--view", "NAME", _VIEW_HELP, "auto"),
) -> None:
    """Draw the boundary, the margins and the support vectors, with a panel for each C."""
    from dualsvm.comparison.gate.suites import example_options
    from dualsvm.data.training import read_data
    from dualsvm.problem.kernels import KERNELS
    from dualsvm.report import figures

    if path and view != "auto":
        raise InputError("--path has no use for --view. Leave one of them out.")
    figures.check_destination(output, source or "")
    model = example_options(model) if source is None and not path else model
    data = read_data(source, reading, model.spec.task, KERNELS[model.kernel].is_precomputed)
    say(str(data.description))
    warn(*data.warnings)
    figure = figures.path_figure(data, model) if path else figures.margin_figure(data, model, view)
    figures.save(figure, output)
    say(f"Wrote {output}.")
