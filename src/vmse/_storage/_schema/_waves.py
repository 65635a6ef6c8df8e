"""A smoother's random features."""

from typing import Any

import numpy as np

from vmse._storage._schema._record import FLOATS, SINGLES, Array, Record
from vmse._training._features import Waves
from vmse._training._spectrum import Spectrum


def _split_waves(waves: Waves) -> dict[str, Any]:
    return {"frequencies": waves.spectrum or waves.frequencies, "is_precise": waves.is_precise}


def _build_waves(frequencies: Any, is_precise: bool) -> Waves:
    if isinstance(frequencies, Spectrum):
        return Waves.of(frequencies, is_precise)
    return Waves(frequencies)


def _spectrum_cells(fields: dict[str, Any]) -> int:
    return (fields["gains"].size + 1 + len(fields["chances"])) * fields["n_features"]


RECORDS = {
    "waves": Record(
        Waves,
        {"frequencies": [Spectrum, SINGLES, FLOATS], "is_precise": bool},
        split=_split_waves,
        build=_build_waves,
    ),
    "spectrum": Record(
        Spectrum,
        {
            "seed": int,
            "n_features": int,
            "quantiles": Array(np.int16),
            "mix": Array(np.int16),
            **dict.fromkeys(["gains", "scales", "chances"], FLOATS),
        },
        generates=_spectrum_cells,
    ),
}
