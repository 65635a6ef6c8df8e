"""How a model answers for rows outside its training period."""

import numpy as np

from vmse._forecast._clock import Clock
from vmse._forecast._forecast import Anchors, Forecast, Timeless
from vmse._storage._schema._record import FLAGS, FLOATS, NONE, Array, Record
from vmse._training._ensemble import Ensemble
from vmse._uncertainty import Distribution, Sets

RECORDS = {
    "forecast": Record(
        Forecast,
        {
            "clock": Clock,
            "anchors": Anchors,
            "share": float,
            "timed": [Ensemble, NONE],
            "timeless": [Timeless, NONE],
            "offsets": FLOATS,
            "trends": FLOATS,
            "uncertainty": [Distribution, Sets, NONE],
        },
    ),
    "clock": Record(Clock, {"place": int, "start": float, "end": float}),
    "anchors": Record(Anchors, {"places": Array(np.int64), "values": FLOATS}),
    "timeless": Record(Timeless, {"ensemble": Ensemble, "is_read": FLAGS}),
}
