"""`partial_fit`: from a model, its stream and a batch to the next model and stream.

No row is kept. Networks go on from their weights, and rehearse on stand-ins for the earlier rows,
which they label themselves. Nothing here changes its arguments, so a failed call leaves no trace.
"""

from vmse._updating._adopting import adopt, start_blank
from vmse._updating._pacing import update_in_time
from vmse._updating._repeats import checksum_of, remembering
from vmse._updating._stream import Batch, State, Stream
from vmse._updating._targets import Targets

__all__ = [
    "Batch",
    "State",
    "Stream",
    "Targets",
    "adopt",
    "checksum_of",
    "remembering",
    "start_blank",
    "update_in_time",
]
