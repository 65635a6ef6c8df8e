"""Builds the one kernel source once for each CPU level of the target."""

import os
import sysconfig
from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

PLATFORM = sysconfig.get_platform()
# MSVC has no vector types, so there every level would be the same one-lane build.
HAS_WIDE_LEVELS = PLATFORM.endswith("x86_64") and not PLATFORM.startswith(("win", "mingw"))
CHECKED = "VMSE_CHECKED" in os.environ  # For `make test-asan`.
COMMON_FLAGS = ["-O1" if CHECKED else "-O3", "-g1" if CHECKED else "-g0", "-ffp-contract=fast"]
LEVEL_FLAGS = {
    "vmse._core_avx2": ["-mavx2", "-mfma"],
    "vmse._core_avx512": ["-mavx2", "-mfma", "-mavx512f"],
}
MODULES = [
    "vmse._cpu",
    "vmse._table._scaling",
    "vmse._core",
    *(LEVEL_FLAGS if HAS_WIDE_LEVELS else ()),
]


class BuildLevels(build_ext):
    def build_extension(self, ext: Extension) -> None:
        if self.compiler.compiler_type != "msvc":
            ext.extra_compile_args = COMMON_FLAGS + LEVEL_FLAGS.get(ext.name, [])
        super().build_extension(ext)


setup(
    ext_modules=cythonize(
        [
            Extension(
                name,
                [f"src/{name.replace('.', '/')}.pyx"],
                include_dirs=["src/vmse"],
                depends=glob("src/vmse/*.h"),
            )
            for name in MODULES
        ],
        build_dir="build",
        compiler_directives={
            "language_level": 3,
            "boundscheck": CHECKED,
            "wraparound": False,
            "cdivision": True,
            "initializedcheck": CHECKED,
            "freethreading_compatible": True,
        },
    ),
    cmdclass={"build_ext": BuildLevels},
    options={"build_ext": {"parallel": True}},
)
