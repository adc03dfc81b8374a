"""Install dualsvm in each way that users do, and run the main job away from the checkout."""

import json
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FIT = "from dualsvm import SVC; m = SVC().fit([[0], [1], [3]], [0, 0, 1]); print(m.backend_, bool(m.certificate_))"

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)

    def run(*command, check=True, **variables):
        environment = os.environ | variables
        return subprocess.run(
            command, cwd=folder, check=check, capture_output=True, text=True, env=environment
        )

    # The wheel is built from the source archive, which therefore has to hold all the Cython.
    run("uv", "build", "--out-dir", folder / "compiled", ROOT)
    (wheel,), (archive,) = folder.glob("compiled/*.whl"), folder.glob("compiled/*.tar.gz")
    assert "dualsvm/py.typed" in zipfile.ZipFile(wheel).namelist()
    assert "abi3" in wheel.name
    run("uv", "build", "--wheel", "--out-dir", folder / "plain", archive, CC="no-such-compiler")
    (plain,) = folder.glob("plain/*.whl")

    for label, source, extras, first in (
        ("no compiler", plain.as_uri(), "", "clarabel"),
        ("wheel", wheel.as_uri(), "", "smo"),
        ("git", f"git+{ROOT.as_uri()}", "[dask,excel,gurobi,onnx,plot]", "smo"),
    ):
        run("uv", "venv", "--clear", "--python", sys.executable, "venv")
        run("uv", "pip", "install", "--python", "venv/bin/python", f"dualsvm{extras} @ {source}")
        dualsvm, expected = (
            folder / "venv/bin/dualsvm",
            {"osqp", "clarabel", "scs", *["gurobi"] * bool(extras)},
        )
        assert run(folder / "venv/bin/python", "-c", FIT).stdout.split() == [first, "True"]
        report = json.loads(run(dualsvm, "compare", "--json").stdout)
        ran = {name for name, row in report["problems"][0]["backends"].items() if row["status"] == "ok"}
        assert (report["verdict"], ran) == ("agree", expected), report
        plot = run(dualsvm, "plot", "-o", "margins.png", check=False)
        assert plot.returncode == 0 if extras else ".[plot]" in plot.stderr, plot.stderr
        print(f"{label} {extras}: fits on {first}, and agrees on {', '.join(sorted(ran))}")
