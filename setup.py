"""Builds the one kernel source once for each CPU level of the target."""

import os
import sysconfig
from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CHECKED = "VMSE_CHECKED" in os.environ  # For `make test-asan`.
COMMON_FLAGS = ["-O1" if CHECKED else "-O3", "-g1" if CHECKED else "-g0", "-ffp-contract=fast"]
LEVEL_FLAGS = {
    "vmse._kernel._avx2": ["-mavx2", "-mfma"],
    "vmse._kernel._avx512": ["-mavx2", "-mfma", "-mavx512f"],
}


def wide_levels(platform: str) -> dict[str, list[str]]:
    """The modules beyond the baseline that a platform gets, each with its compiler flags."""
    # MSVC has no vector types, and MinGW can misalign them on the stack.
    if platform.startswith(("win", "mingw")):
        return {}
    if not platform.endswith(("x86_64", "amd64", "universal2")):
        return {}
    # A Mac may compile for Arm in the same command, and that half must not see these flags.
    prefix = ["-Xarch_x86_64"] if platform.startswith("macosx") else []
    return {
        name: [word for flag in flags for word in (*prefix, flag)]
        for name, flags in LEVEL_FLAGS.items()
    }


class BuildLevels(build_ext):
    def build_extension(self, ext: Extension) -> None:
        if self.compiler.compiler_type != "msvc":
            ext.extra_compile_args = COMMON_FLAGS + ext.extra_compile_args
        super().build_extension(ext)


def extensions() -> list[Extension]:
    """One for each .pyx file, but for the levels that the target lacks."""
    levels = wide_levels(sysconfig.get_platform())
    sources = {
        os.path.relpath(path, "src").removesuffix(".pyx").replace(os.sep, "."): path
        for path in sorted(glob("src/**/*.pyx", recursive=True))
    }
    return [
        Extension(
            name,
            [path],
            include_dirs=["src/vmse/_kernel"],
            depends=glob("src/vmse/_kernel/*.h"),
            extra_compile_args=levels.get(name, []),
        )
        for name, path in sources.items()
        if name in levels or name not in LEVEL_FLAGS
    ]


if __name__ == "__main__":
    setup(
        ext_modules=cythonize(
            extensions(),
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
