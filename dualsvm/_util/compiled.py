"""Loads the compiled loops, in the build that suits this processor. An install with no C compiler has none.

The environment variable DUALSVM_COMPILED overrides the choice: ``baseline`` passes over the AVX2 build, and ``off``
acts as if nothing had been compiled.
"""

import os
from contextlib import suppress
from importlib import import_module
from typing import Any

INSTALL = (
    "install a C compiler (gcc, clang or MSVC) and Python's headers, then run "
    "pip install --force-reinstall --no-deps --no-cache-dir . in a clone of dualsvm"
)


def _load() -> tuple[Any, str | None]:
    choice = os.environ.get("DUALSVM_COMPILED")
    if choice == "off":
        return None, "DUALSVM_COMPILED=off turns the compiled solvers off; unset it"
    try:
        module = import_module("dualsvm._util.loops")
    except ModuleNotFoundError:
        return None, f"dualsvm was installed without its compiled solvers; {INSTALL}"
    except (ImportError, TypeError) as error:  # Cython raises TypeError if SciPy's BLAS has other signatures.
        return None, f"dualsvm's compiled solvers fail to load ({error}); {INSTALL}"
    if choice != "baseline" and module.has_avx2():
        with suppress(ImportError):  # A compiler may have managed only the baseline.
            module = import_module("dualsvm._util.loops_avx2")
    return module, None


loops, why_not_compiled = _load()
"""``loops`` is the compiled module of ``loops.pyx``, or None. In that case ``why_not_compiled`` has the reason and its
remedy, and otherwise it is None.
"""
