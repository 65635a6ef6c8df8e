"""What a saved model holds. The tags and keys here are the format; no class's name is.

Each module lists its records by tag, and the upgrades of their older forms. An upgrade takes a
node's fields, whose own nodes are already upgraded, and returns the next version's node. It uses
only literals, so that it keeps its meaning however the code changes.
"""

from vmse._storage._schema import (
    _columns,
    _estimators,
    _forecast,
    _networks,
    _smoother,
    _uncertainty,
    _updating,
    _waves,
)

FORMAT_VERSION = 2
RECORDS = _networks.RECORDS | _columns.RECORDS | _estimators.RECORDS | _smoother.RECORDS
RECORDS |= _uncertainty.RECORDS | _forecast.RECORDS | _waves.RECORDS | _updating.RECORDS
# By the version that they read, and then by tag.
UPGRADES = {1: _networks.FROM_1 | _columns.FROM_1 | _estimators.FROM_1 | _smoother.FROM_1}
