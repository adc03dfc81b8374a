"""Run the code that ``record.py`` took from a release's manual, each page in a folder of its own.

python tests/release/run_manual.py MANUAL [PAGES TO SKIP]
"""

import contextlib
import io
import os
import runpy
import sys
import time
from pathlib import Path

os.environ["MPLBACKEND"] = "agg"
for number, section in enumerate(Path(sys.argv[1]).read_text(encoding="utf-8").split("#### ")[1:]):
    name, _, code = section.partition("\n")
    if name in sys.argv[2:]:
        continue
    began, folder = time.process_time(), Path(str(number))
    folder.mkdir()
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()):
        Path("page.py").write_text(code, encoding="utf-8")
        runpy.run_path("page.py", run_name="__main__")
    print(f"{time.process_time() - began:6.1f} s  {name}", flush=True)
