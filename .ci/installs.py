"""Install a wheel and a git URL, with no extras and with all, and run the main job away from the checkout."""

import json
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
EXPECTED_BACKENDS = {
    "": {"osqp", "clarabel", "scs"},
    "[dask,excel,gurobi,onnx,plot]": {"osqp", "clarabel", "gurobi", "scs"},
}

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)

    def run(*command, check=True):
        return subprocess.run(command, cwd=folder, check=check, capture_output=True, encoding="utf-8")

    run("uv", "build", "--wheel", "--out-dir", folder, ROOT)
    (wheel,) = folder.glob("*.whl")
    assert "dualsvm/py.typed" in zipfile.ZipFile(wheel).namelist()

    for source in (wheel.as_uri(), f"git+{ROOT.as_uri()}"):
        run("uv", "venv", "--clear", "--python", sys.executable, "venv")
        dualsvm = folder / "venv/bin/dualsvm"
        for extras, expected in EXPECTED_BACKENDS.items():
            run("uv", "pip", "install", "--python", "venv/bin/python", f"dualsvm{extras} @ {source}")
            report = json.loads(run(dualsvm, "compare", "--json").stdout)
            ran = {name for name, row in report["problems"][0]["backends"].items() if row["status"] == "ok"}
            assert (report["verdict"], ran) == ("agree", expected), report
            plot = run(dualsvm, "plot", "-o", "margins.png", check=False)
            assert plot.returncode == 0 if extras else ".[plot]" in plot.stderr, plot.stderr
            print(f"{source.partition(':')[0]} {extras or '[]'}: agree on {', '.join(sorted(ran))}")
