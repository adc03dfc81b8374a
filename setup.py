"""Builds the compiled loops. Everything else about the package is in pyproject.toml.

The one Cython source is compiled twice: for any processor, and on x86-64 also for AVX2. ``dualsvm._util.compiled``
chooses between them at run time. Both are optional, so the install succeeds on a machine with no C compiler.

Set DUALSVM_CHECKED=1 to build with bounds checks and AddressSanitizer.
"""

import os
import shutil
import subprocess
import sysconfig

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CHECKED = bool(os.environ.get("DUALSVM_CHECKED"))
LIMITED_API = not sysconfig.get_config_var("Py_GIL_DISABLED")  # Free-threaded Python has no limited API.
IS_X86_64 = sysconfig.get_platform().endswith(("x86_64", "amd64"))

# These let the compiler vectorise branches and fuse multiply-adds. None of them reorders a sum.
GCC_FLAGS = ["-O3", "-g0", "-fno-wrapv", "-fno-trapping-math", "-fno-math-errno", "-ffp-contract=fast"]
# With this optimisation, which only gcc has, a kernel entry's sums leave the registers and take four times as long.
NO_JAM = "-fno-loop-unroll-and-jam"


class BuildLoops(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or 2

    def build_extension(self, extension: Extension) -> None:
        is_msvc = self.compiler.compiler_type == "msvc"
        extension.extra_compile_args = ["/O2"] if is_msvc else [*GCC_FLAGS]
        if not is_msvc and self._accepts(NO_JAM):
            extension.extra_compile_args += [NO_JAM]
        if extension.name.endswith("avx2"):
            extension.extra_compile_args += ["/arch:AVX2"] if is_msvc else ["-mavx2", "-mfma"]
        if CHECKED:
            extension.extra_compile_args += ["-fsanitize=address", "-O1", "-g"]
            extension.extra_link_args = ["-fsanitize=address"]
        super().build_extension(extension)

    def _accepts(self, flag: str) -> bool:
        command = [*self.compiler.compiler_so, flag, "-Werror", "-E", "-x", "c", os.devnull]
        return bool(shutil.which(command[0])) and subprocess.run(command, capture_output=True).returncode == 0


extensions = cythonize(
    [
        Extension(
            f"dualsvm._util.{name}",
            [f"dualsvm/_util/{name}.pyx"],
            define_macros=[("Py_LIMITED_API", "0x030B0000")] if LIMITED_API else [],
            py_limited_api=LIMITED_API,
        )
        for name in (["loops", "loops_avx2"] if IS_X86_64 else ["loops"])
    ],
    build_dir="build/checked" if CHECKED else "build/cython",
    compiler_directives={
        "boundscheck": CHECKED,
        "initializedcheck": CHECKED,
        "wraparound": False,
        "cdivision": True,
    },
)
for extension in extensions:
    extension.optional = True  # cythonize does not carry this over.

setup(
    ext_modules=extensions,
    cmdclass={"build_ext": BuildLoops},
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if LIMITED_API else {},
)
