"""Write the fixtures of a release. They are never written again, since they stand for what users have stored.

Run it with that release on the path: ``PYTHONPATH=CHECKOUT:tests python tests/release/record.py FOLDER``.
"""

import inspect
import json
import pickle
import re
import sys
import tempfile
import textwrap
from pathlib import Path

from release import observed

import dualsvm
from dualsvm import steps
from dualsvm.constraints import Bounds
from dualsvm.testing import assert_matches_baseline

CHECKOUT = Path(dualsvm.__file__).parents[1]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
EXAMPLES = sorted(CHECKOUT.glob("examples/*.py"))


def manual_examples():
    """The Python code of each page of the manual and of each example, under a line that names it."""
    block = re.compile(r"^( *)```python\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
    code = {
        page: "".join(textwrap.dedent(each[2]) for each in block.finditer(page.read_text())) for page in PAGES
    }
    code |= {example: example.read_text() for example in EXAMPLES}
    return "".join(f"#### {path.relative_to(CHECKOUT)}\n{text}" for path, text in code.items() if text)


def interface():
    """The names, members and parameters that the manual shows as code, and all those of the estimators."""
    spans = (span for page in PAGES for span in re.findall(r"`([^`\n]+)`", page.read_text()))
    shown, signatures, members = set(re.findall(r"\w+", " ".join([manual_examples(), *spans]))), {}, {}

    def freeze(path, function, is_estimator):
        parameters = observed.signature(function)
        signatures[path] = [each for each in parameters if is_estimator or each.split()[0] in shown]

    for path in observed.public_names():
        found = observed.resolved(path)
        is_estimator = hasattr(found, "get_params")
        if inspect.isclass(found):
            members[path] = [name for name in observed.members(found) if is_estimator or name in shown]
            for name in members[path]:
                if callable(method := getattr(found, name, None)):
                    freeze(f"{path}.{name}", method, is_estimator)
        # Of the other classes, the manual builds only those that it calls by name.
        if not inspect.isclass(found) or is_estimator or f"{found.__name__}(" in manual_examples():
            freeze(path, found, is_estimator)
    with tempfile.TemporaryDirectory() as scratch:
        keys = observed.json_keys(Path(scratch))
    names = observed.public_names()
    return {
        "names": names,
        "members": members,
        "signatures": signatures,
        "flags": observed.flags(),
        "json": keys,
    }


def record(folder):
    folder.mkdir()
    for name, (model, arguments, rows) in observed.cases().items():
        model.fit(**arguments)
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
        if not hasattr(model, "best_estimator_"):
            dualsvm.save(model, folder / f"{name}.model")
        (folder / f"{name}.json").write_text(json.dumps(observed.outputs(model, rows)) + "\n")
    unfitted = dualsvm.SVC(C=3, kernel="linear", constraints=[Bounds(lower=0)])
    (folder / "unfitted.pickle").write_bytes(pickle.dumps(unfitted))
    assert_matches_baseline(
        dualsvm.SVC(),
        observed.X,
        observed.FOUR,
        folder / "baseline.json",
        update=True,
        backends=observed.SOLVERS,
    )
    (problem,) = steps.build_problems(dualsvm.SVC(kernel="linear"), observed.X, observed.TWO)
    for suffix in "npz", "qps":
        steps.export_program(problem.program, folder / f"program.{suffix}", steps.solve(problem.program))
    (folder / "manual.txt").write_text(manual_examples())
    (folder / "interface.json").write_text(json.dumps(interface(), indent=1) + "\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]))
