"""Reads and writes the measurements in bench/results, each with the machine that made it."""

import json
import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path

import pandas as pd
from cpuinfo import get_cpu_info

import vmse

FOLDER = Path(__file__).parent / "results"
PACKAGES = [
    "numpy",
    "scipy",
    "scikit-learn",
    "pandas",
    "catboost",
    "lightgbm",
    "mapie",
    "statsmodels",
]


@cache
def describe_machine():
    cpu = get_cpu_info()
    return {
        "cpu": f"{cpu['brand_raw']} (family {cpu.get('family')}), {cpu['count']} cores",
        "level": vmse.simd_level(),
        "versions": {"Python": platform.python_version(), **{p: version(p) for p in PACKAGES}},
    }


def write_results(name, rows, float_format="%.5g"):
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{name}.json").write_text(json.dumps(describe_machine(), indent=1) + "\n")
    pd.DataFrame(rows).to_csv(FOLDER / f"{name}.csv", index=False, float_format=float_format)


def has_results(name):
    return (FOLDER / f"{name}.csv").exists()


def read_results(name):
    rows = pd.read_csv(FOLDER / f"{name}.csv", float_precision="round_trip")
    return rows, json.loads((FOLDER / f"{name}.json").read_text())
