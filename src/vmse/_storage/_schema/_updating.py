"""What `partial_fit` keeps between batches."""

import numpy as np

from vmse._networks import Networks
from vmse._storage._schema._record import FLAGS, FLOATS, NONE, Array, Many, Record
from vmse._updating import Stream, Targets
from vmse._updating._sketch import Sketch
from vmse._updating._team import Team

RECORDS = {
    "stream": Record(
        Stream,
        {
            "seed": int,
            "n_batches": int,
            "n_rows": int,
            "mean_weight": float,
            "planned_rows": int,
            "sketch": Sketch,
            "sightings": Array(np.uint32),
            "fills": Array(np.int64),
            "checksums": Array(np.uint32),
            "timekeepers": Array(np.int64),
            "targets": Targets,
            "teams": Many(Team),
            "scores": [FLOATS, NONE],
        },
    ),
    "sketch": Record(
        Sketch, {"columns": Array(np.int64), "numbers": FLOATS, "levels": Array(np.int32)}
    ),
    "running targets": Record(
        Targets, {"kind": str, "means": FLOATS, "deviations": FLOATS, "signs": FLAGS}
    ),
    "team": Record(
        Team,
        {
            "names": Many(str),
            "factors": FLOATS,
            "spares": Many(Networks),
            "gains": FLOATS,
            "offsets": FLOATS,
        },
    ),
}
