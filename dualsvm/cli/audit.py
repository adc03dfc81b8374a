"""``dualsvm audit``."""

import json
from typing import Annotated

import typer

from dualsvm._util.progress import showing_progress
from dualsvm.cli.messages import BAD_ANSWER
from dualsvm.cli.options import MODEL_HELP, flag
from dualsvm.data.options import FormatOptions
from dualsvm.storage.atomic import check_apart, check_writable, write_text


def audit(
    model: Annotated[str, typer.Argument(metavar="MODEL", help=MODEL_HELP)],
    data: Annotated[str, typer.Argument(metavar="DATA", help="The file that it was trained on.")],
    reading: FormatOptions,
    C: Annotated[float | None, typer.Option("-C", metavar="C", help="svm-train's -c.")] = None,
    nu: Annotated[float | None, typer.Option(metavar="X", help="svm-train's -n.")] = None,
    epsilon: Annotated[float | None, typer.Option(metavar="X", help="svm-train's -p.")] = None,
    class_weight: Annotated[
        str | None, typer.Option(metavar="WEIGHTS", help="svm-train's -w, as LABEL=WEIGHT,...")
    ] = None,
    tol: Annotated[float, typer.Option(metavar="T", help="The relative gap and breach to allow.")] = 1e-2,
    time_limit: Annotated[
        float, typer.Option(metavar="S", help="Seconds to find the optimum, if the model fails.")
    ] = 60,
    as_json: Annotated[bool, flag("--json", "", "Print the result as JSON.")] = False,
    junit: Annotated[str | None, flag("--junit", "FILE", "Also write JUnit XML.")] = None,
) -> None:
    """Check that a model is optimal for its training data. Exits with 1 if it is not."""
    from dualsvm.comparison.audit.auditor import audit_file
    from dualsvm.report.junit import audit_junit
    from dualsvm.storage.model_file import read_model

    if junit is not None:
        check_apart(model, junit)
        check_apart(data, junit)
        check_writable(junit)
    given = {"C": C, "nu": nu, "epsilon": epsilon, "tol": tol, "time_limit": time_limit}
    with showing_progress():
        result = audit_file(read_model(model), data, reading, class_weight, **given)
    if junit is not None:
        write_text(junit, audit_junit(result, f"{model} on {data}"))
    print(json.dumps(result.to_dict(), allow_nan=False) if as_json else result)
    raise typer.Exit(0 if result.certified else BAD_ANSWER)
