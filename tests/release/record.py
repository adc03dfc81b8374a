"""Write the fixtures of a release. They are never written again, since they stand for what users have stored.

Run it with that release on the path: ``PYTHONPATH=CHECKOUT:tests python tests/release/record.py FOLDER``.
"""

import inspect
import json
import pickle
import sys
import tempfile
from pathlib import Path

from release import observed

import dualsvm
from dualsvm import steps
from dualsvm.constraints import Bounds
from dualsvm.testing import assert_matches_baseline


def interface():
    signatures, members = {}, {}
    for path in observed.public_names():
        found = observed.resolved(path)
        if inspect.isclass(found):
            members[path] = observed.members(found)
            for name in members[path]:
                if callable(method := getattr(found, name, None)):
                    signatures[f"{path}.{name}"] = observed.signature(method)
        if not (inspect.isclass(found) and issubclass(found, Exception)):
            signatures[path] = observed.signature(found)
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
    (folder / "interface.json").write_text(json.dumps(interface(), indent=1) + "\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]))
