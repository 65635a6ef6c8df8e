"""The table estimators."""

from typing import Any

import numpy as np

from vmse._estimators import VMSEClassifier, VMSERegressor
from vmse._forecast import Forecast
from vmse._losses import ClassCalibration, LabelCalibration, LogScale, TargetScale
from vmse._model import Model
from vmse._networks import Networks
from vmse._storage._nodes import Node, node
from vmse._storage._schema._record import (
    FLAGS,
    FLOATS,
    NONE,
    SINGLES,
    Array,
    EstimatorRecord,
    Many,
    Record,
    estimator_fields,
)
from vmse._storage._schema._uncertainty import UNCERTAINTIES, errors_from_1, sets_from_1
from vmse._table._encoder import Encoder
from vmse._table._scales import Scales
from vmse._training._blend import Blend
from vmse._training._ensemble import Ensemble, Refit
from vmse._training._features import Metric, Smoother, Tree, Waves
from vmse._training._pooled import LogPooled
from vmse._training._protocols import RecipeReport
from vmse._training._tail import Tail
from vmse._updating import Stream

PREDICTORS = [Networks, LogPooled, Smoother]
CALIBRATIONS = [TargetScale, LogScale, ClassCalibration, LabelCalibration]
_FITTED = {
    "model": Model,
    "recipes": Many(RecipeReport),
    "oob": FLOATS,
    "oob_score": float,
    "importances": [FLOATS, NONE],
    "stream": [Stream, NONE],
    "target_names": Many(str),
}
_ATTRIBUTES = {
    "model": "_model",
    "recipes": "recipes_",
    "oob": "oob_prediction_",
    "oob_score": "oob_score_",
    "importances": "_importances",
    "stream": "_stream",
    "target_names": "_target_names",
    "classes": "classes_",
}

RECORDS = {
    "regressor": EstimatorRecord(VMSERegressor, _FITTED, _ATTRIBUTES),
    "classifier": EstimatorRecord(VMSEClassifier, {**_FITTED, "classes": Array()}, _ATTRIBUTES),
    "model": Record(
        Model,
        {
            "encoder": Encoder,
            "ensemble": Ensemble,
            "summary": [SINGLES, NONE],
            "calibration": CALIBRATIONS,
            "uncertainty": UNCERTAINTIES,
            "forecast": [Forecast, NONE],
        },
    ),
    "scales": Record(
        Scales,
        {
            "moments": FLOATS,
            "knots": FLOATS,
            "ranks": FLOATS,
            "has_missing": FLAGS,
            "soft_limit": float,
            "levels": Array(np.int64),
        },
    ),
    "ensemble": Record(Ensemble, {"blend": Blend, "refits": Many(Refit), "tail": [Tail, NONE]}),
    "refit": Record(Refit, {"blend": Blend, "outputs": Array(np.int64), "gain": float}),
    "tail": Record(
        Tail,
        {"networks": Networks, "outputs": Array(np.int64), "edges": FLOATS, "heights": FLOATS},
    ),
    "log pooled": Record(LogPooled, {"networks": Networks, "floor": float}),
    "feature smoother": Record(
        Smoother,
        {
            "metric": Metric,
            "tree": Tree,
            "waves": Waves,
            "heads": [SINGLES, FLOATS],
            "offsets": FLOATS,
        },
    ),
    "metric": Record(
        Metric,
        {
            "places": Array(np.int64),
            "gains": FLOATS,
            "code_places": Array(np.int64),
            "levels": FLOATS,
        },
    ),
    "tree": Record(Tree, {"cuts": FLOATS}),
    "waves": Record(Waves, {"frequencies": [SINGLES, FLOATS]}),
    "blend": Record(Blend, {"predictors": Many(PREDICTORS), "shares": FLOATS, "n_outputs": int}),
    "target scale": Record(
        TargetScale, {"unit": FLOATS, "offset": FLOATS, "slope": FLOATS, "bounds": FLOATS}
    ),
    "class calibration": Record(
        ClassCalibration,
        {
            "power": float,
            "floor": [float, NONE],
            "offsets": FLOATS,
            "least": FLOATS,
            "is_trained": FLAGS,
        },
    ),
    "label calibration": Record(
        LabelCalibration, {"powers": FLOATS, "offsets": FLOATS, "least": FLOATS, "most": FLOATS}
    ),
    "log scale": Record(LogScale, {"unit": FLOATS, "offset": FLOATS, "slope": FLOATS}),
    "recipe": Record(
        RecipeReport,
        {
            "name": str,
            "hidden_layer_sizes": Many(int),
            "n_estimators": int,
            "nu": float,
            "sigma": [float, FLOATS],
            "lam": float,
            "share": float,
            "best_epoch": int,
            "epochs": Array(np.int64),
            "oob_loss": FLOATS,
            "training_loss": FLOATS,
        },
    ),
}


def _estimator_from_1(
    tag: str, old: dict[str, Any], calibration: Node, uncertainty: Node, **others: Any
) -> Node:
    encoder = node("encoder", **{**old["encoder_"].fields, "names": old["column_names_"]})
    model = node(
        "model",
        encoder=encoder,
        ensemble=node("ensemble", blend=old["ensemble_"], refits=(), tail=None),
        summary=None,
        calibration=calibration,
        uncertainty=uncertainty,
        forecast=None,
    )
    return node(
        tag,
        model=model,
        recipes=old["recipes_"],
        oob=old["oob_prediction_"],
        oob_score=old["oob_score_"],
        importances=None,
        stream=None,
        target_names=(),
        **estimator_fields(old),
        **others,
    )


def _regressor_from_1(old: dict[str, Any]) -> Node:
    intervals = errors_from_1(old["scores_"], old["noise_"])
    return _estimator_from_1("regressor", old, old["scale_"], intervals)


def _classifier_from_1(old: dict[str, Any]) -> Node:
    sets = sets_from_1(old["scores_"])
    return _estimator_from_1("classifier", old, old["calibration_"], sets, classes=old["classes_"])


def _numeric_from_1(old: dict[str, Any]) -> Node:
    """The encoder's upgrade takes this node apart."""
    arrays = {key: old[key] for key in ("knots", "ranks", "has_missing")}
    moments = np.pad(old["moments"], [(0, 0), (0, 2)])  # Scores bent from 0 onwards.
    n_gaps = np.count_nonzero(old["knots"][:, 1:] > old["knots"][:, :-1], axis=1)
    levels = np.ceil(np.log2(np.maximum(n_gaps, 1))).astype(np.int64)
    scales = node("scales", moments=moments, soft_limit=12.0, levels=levels, **arrays)
    return node("NumericColumns", columns=old["columns"], scales=scales)


def _blend_from_1(old: dict[str, Any]) -> Node:
    n_outputs = old["networks"][0].fields["intercepts"][-1].shape[1]
    return node("blend", predictors=old["networks"], shares=old["shares"], n_outputs=n_outputs)


def _scale_from_1(old: dict[str, Any]) -> Node:
    bounds = np.repeat([[-np.inf], [np.inf]], old["unit"].size, axis=1)
    return node("target scale", bounds=bounds, **old)


def _calibration_from_1(old: dict[str, Any]) -> Node:
    return node("class calibration", floor=1e-6, least=np.zeros_like(old["offsets"]), **old)


def _recipe_from_1(old: dict[str, Any]) -> Node:
    """The epochs had NumPy's default integer type, which has 32 bits on some systems."""
    return node("recipe", **{**old, "epochs": old["epochs"].astype(np.int64, casting="safe")})


FROM_1 = {
    "VMSERegressor": _regressor_from_1,
    "VMSEClassifier": _classifier_from_1,
    "NumericColumns": _numeric_from_1,
    "Ensemble": _blend_from_1,
    "RecipeReport": _recipe_from_1,
    "TargetScale": _scale_from_1,
    "ClassCalibration": _calibration_from_1,
}
