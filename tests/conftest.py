import os
from importlib import import_module

import pytest
from hypothesis import settings

from vmse import _kernel

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reports its use unless told not to.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=_kernel.available_levels())
def level(request, monkeypatch):
    """Runs the test on each CPU level that this machine has."""
    monkeypatch.setattr(_kernel, "core", import_module(_kernel.MODULES[request.param]))
    return request.param
