"""The exported graph, run by onnxruntime, against the model itself."""

import datetime as dt
import sys
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from saved_models import FIXTURES, TABLE
from scipy.sparse import csr_array
from sklearn.exceptions import NotFittedError

import vmse
from vmse import to_onnx
from vmse._export._columns import declare_inputs, encode
from vmse._export._graph import Graph
from vmse._export._members import member_outputs
from vmse._forecast._forecast import Timeless
from vmse._networks import ACTIVATIONS, OUTPUTS, Architecture, Examples, Networks, aligned_zeros
from vmse._table._columns import CalendarColumn, NumberedColumn, UnusedColumn
from vmse._table._encoder import Encoder
from vmse._table._reader import Table
from vmse._training._features import Smoother

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = {"effort": "fast", "random_state": 0, "n_jobs": 1}
SHORT = {"max_epochs": 3, "n_estimators": 4, "random_state": 0, "n_jobs": 1}


def open_session(graph):
    onnx.checker.check_model(graph, full_check=True)
    assert {opset.domain for opset in graph.opset_import} == {"", "ai.onnx.ml"}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(graph.SerializeToString(), options)


def as_input(column, is_text):
    if is_text:
        return np.array(["" if pd.isna(cell) else str(cell) for cell in column], object)
    if column.dtype.kind == "M":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC").as_unit("s")
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(seconds=1).as_unit("s")
    return column.to_numpy(float, na_value=np.nan)


def run(session, X):
    columns = (column for _, column in pd.DataFrame(X).items())
    feed = {
        own.name: as_input(column, own.type == "tensor(string)")[:, None]
        for own, column in zip(session.get_inputs(), columns, strict=True)
    }
    return session.run(None, feed)


def assert_agrees(model, X, fed=None):
    """Also for a single row, and for none."""
    session, fed = open_session(to_onnx(model)), X if fed is None else fed
    wanted = getattr(model, "predict_proba", model.predict)(X)
    for rows in slice(None), slice(-1, None), slice(0):
        *labels, found = run(session, fed[rows])
        assert found.shape == wanted[rows].shape
        assert (
            abs(found - wanted[rows]) <= 1e-4 * wanted.std(axis=0) + 1e-7 * abs(wanted[rows])
        ).all()
        if labels:
            assert_array_equal(labels[0], model.predict(X)[rows])
    return session


@cache
def encoding(make_table, marked=()):
    """An encoder, and a function that gives the graph's encoded rows."""
    encoder, graph = Encoder.fit(Table(make_table()), marked, slice(None)), Graph()
    rows = encode(declare_inputs(graph, encoder.names, encoder.reader), encoder, np.float64)
    session = open_session(graph.finish({"rows": (rows, [len(encoder.layout.sources)])}))
    return encoder, lambda X: run(session, X)[0]


def assert_encodes(make_table, X, fed=None, marked=()):
    encoder, in_onnx = encoding(make_table, marked)
    wanted = encoder.encode(Table(X), dtype=np.float64).inputs
    assert_allclose(in_onnx(X if fed is None else fed), wanted, rtol=1e-12, atol=1e-12)
    return encoder


def mixed_table(n=600, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "size": np.where(rng.random(n) < 0.1, np.nan, rng.lognormal(size=n)),
            "angle": rng.normal(size=n),
            "rooms": rng.integers(1, 6, n),
            "is new": rng.random(n) < 0.5,
            "label": rng.choice(["red", "grün", "dark blue", None], n),
            "code": pd.Categorical(rng.choice([3, 14, 15.5, np.nan], n)),
            "constant": 1.0,
            "id": [f"row {seed} {i}x" for i in range(n)],
        }
    )
    y = np.sin(2 * X.angle) * X.rooms + X["size"].fillna(2) ** 0.5 + (X.label == "red")
    return X, (y + (X.code == 14) + rng.normal(size=n) / 2).to_numpy()


def new_rows():
    X = mixed_table(300, seed=1)[0].astype({"code": float})
    X.loc[:5, "label"], X.loc[3:9, "code"], X.loc[8:12, "rooms"] = "unseen", 7, np.nan
    X.loc[20:23, "angle"] = [-1e300, -9, 30, 1e12]
    return X


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "poisson", "tweedie"])
def test_a_regressor_agrees(loss):
    X, y = mixed_table()
    model = vmse.VMSERegressor(loss=loss, **QUICK).fit(X, np.exp(y / 4))
    session = assert_agrees(model, new_rows())
    assert [(own.name, own.shape) for own in session.get_inputs()] == [(x, ["rows", 1]) for x in X]
    assert [x.name for x in session.get_inputs() if "string" in x.type] == ["label", "id"]


@pytest.mark.parametrize(
    "classes", [[False, True], [3, -1, 7], [1.0, 2.0], ["a", "ü", "c", "d"], np.array([4, 5], "O")]
)
def test_a_classifier_agrees_and_keeps_its_labels(classes):
    X, y = mixed_table()
    labels = np.array(classes)[pd.qcut(y, len(classes), labels=False)]
    session = assert_agrees(vmse.VMSEClassifier(**QUICK).fit(X, labels), new_rows())
    assert [own.name for own in session.get_outputs()] == ["label_", "probabilities"]


def test_a_class_without_weight_gets_no_probability():
    X, y = mixed_table()
    labels = pd.qcut(y, 3, labels=False)
    model = vmse.VMSEClassifier(**QUICK).fit(X, labels, sample_weight=1.0 * (labels != 1))
    assert not model._model.calibration.is_trained.all()
    assert_agrees(model, new_rows())


def test_many_labels_agree():
    X, y = mixed_table()
    labels = np.column_stack([y > 1, X.angle > 0, y > 5]).astype(int)
    assert_agrees(vmse.VMSEClassifier(**SHORT).fit(X, labels), new_rows())


@pytest.mark.parametrize("kind", [vmse.VMSERegressor, vmse.VMSEClassifier])
def test_a_smoother_with_leaves_agrees_even_on_the_rows_that_placed_its_cuts(kind):
    X, y = mixed_table(2501)
    model = kind(**SHORT).set_params(max_epochs=1, learning_rate=0.001)  # So that smoothers win.
    model.fit(X, y if kind is vmse.VMSERegressor else np.digitize(y, [0, 3]))
    smoothers = [own for own in model._model.blend.predictors if isinstance(own, Smoother)]
    assert max(own.tree.n_leaves for own in smoothers) > 1
    assert_agrees(model, pd.concat([X.astype({"code": float}), new_rows()]))


def test_a_surrogate_keeps_its_digits():
    X = np.random.default_rng(0).random((400, 2))
    y = np.sin(3 * X[:, 0]) * X[:, 1]
    model = vmse.VMSERegressor(**SHORT).fit(X[:80], y[:80])
    assert model._model.ensemble.is_precise
    session = assert_agrees(model, X)
    assert [own.name for own in session.get_inputs()] == ["x0", "x1"]
    assert_allclose(run(session, X)[0], model.predict(X), atol=1e-8)


def test_many_outputs_agree_with_their_refits_and_tails():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 3))
    claims = (X[:, 0] > 1.5) * (rng.random(4000) < 0.25) * rng.uniform(100, 200, 4000)
    y = np.column_stack([rng.normal(size=4000) + claims, X[:, 1], rng.normal(size=4000) - claims])
    model = vmse.VMSERegressor(**QUICK).fit(X, y)
    assert model._model.ensemble.refits
    assert len(model._model.ensemble.tail.outputs) == 2
    assert_agrees(model, X[:1000])


def test_one_column_of_y_keeps_its_shape_and_nothing_to_learn_is_a_constant():
    X = np.ones((30, 2))
    assert_agrees(vmse.VMSERegressor(**QUICK).fit(X, np.arange(30.0)[:, None]), X)


def test_pruned_columns_are_inputs_that_are_never_read():
    X = np.random.default_rng(0).normal(size=(600, 80))
    model = vmse.VMSERegressor(**QUICK).fit(X, X[:, 3] * 2 + X[:, 70])
    is_unused = [isinstance(kind, UnusedColumn) for kind in model._model.encoder.columns]
    assert sum(is_unused) > 40
    assert_agrees(model, X, np.where(is_unused, np.inf, X))


def test_a_monotone_model_agrees():
    X, y = mixed_table()
    assert_agrees(vmse.VMSERegressor(monotonic_cst={"size": 1}, **QUICK).fit(X, y), new_rows())


@pytest.mark.parametrize("kind", [vmse.VMSERegressor, vmse.VMSEClassifier])
def test_a_forecast_agrees_before_within_and_after_the_training_period(kind):
    rng, steps = np.random.default_rng(0), np.arange(1500)
    when = pd.date_range("2021-01-01", periods=1500, freq="17h", tz="Europe/Paris")
    X = pd.DataFrame(
        {"when": when, "heat": rng.normal(size=1500), "shop": rng.choice([*"ab"], 1500)}
    )
    y = (when.hour > 11) + (when.weekday > 4) + X.heat + steps / 900 + rng.normal(size=1500) / 3
    y = y if kind is vmse.VMSERegressor else y > y.median()
    model = kind(**QUICK).fit(X[200:1200], y[200:1200])
    assert_agrees(model, X)
    # With every part at once, which no single table gives.
    inner, layout = model._model, model._model.encoder.layout
    timeless = inner.forecast.timeless or Timeless(
        inner.ensemble, np.ones_like(layout.sources, bool)
    )
    trends = np.linspace(0.3, -0.2, inner.calibration.n_outputs)
    for timed in None, inner.ensemble:
        forecast = replace(inner.forecast, share=0.4, timed=timed, timeless=timeless, trends=trends)
        model._model = replace(inner, forecast=forecast)
        assert_agrees(model, X)


@pytest.mark.parametrize(
    ("kind", "first"), [(vmse.VMSERegressor, "partial_fit"), (vmse.VMSEClassifier, "fit")]
)
def test_an_updated_model_agrees_on_its_new_levels(kind, first):
    X, y = mixed_table()
    X.loc[400::3, "label"] = "unseen"
    y = y if kind is vmse.VMSERegressor else np.digitize(y, [0, 3])
    model = getattr(kind(**SHORT), first)(X[:300], y[:300]).partial_fit(X[300:], y[300:])
    assert "unseen" in model.categories_["label"]
    assert_agrees(model, new_rows())


@pytest.mark.parametrize("form", ["${:,}", "{} kg", "{}"])
def test_amounts_that_came_row_by_row_agree(form):
    amounts = np.arange(500, 3000, 100)
    X, model = pd.DataFrame({"text": map(form.format, amounts)}), vmse.VMSERegressor(**QUICK)
    for row in range(0, 25, 3):
        model.partial_fit(X[row : row + 1], amounts[row : row + 1])
    assert np.ptp(model.predict(X)) > 0
    assert_agrees(model, X)


@pytest.mark.parametrize("kind", ["regressor", "classifier"])
def test_a_model_of_format_1_agrees(kind):
    microseconds = pd.to_datetime(TABLE.day).astype("M8[us]").astype(int)
    model = vmse.load(FIXTURES / "version-1" / f"{kind}.vmse")
    assert_agrees(model, TABLE, TABLE.assign(day=microseconds))


def test_a_compiled_smoother_agrees():
    model = vmse.load(FIXTURES / "version-1" / "compiled.vmse")
    session = assert_agrees(model, np.append(np.linspace(-2, 2, 101), [1e-9, 1e300])[:, None])
    with pytest.raises(InvalidArgument, match="needs a finite value"):
        run(session, [[np.nan]])


@pytest.mark.parametrize("shape", [(80,), (80, 2)])
def test_a_bag_agrees(shape):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 3))
    bag = vmse.train_bag(X, rng.random(shape), max_epochs=2, random_state=0)
    (found,) = run(open_session(to_onnx(bag)), X)
    assert_allclose(found, bag.predict(X), atol=1e-6)


def test_sparse_input_is_exported_if_narrow_and_refused_if_wide():
    rng = np.random.default_rng(0)
    X = rng.random((200, 150)) * (rng.random((200, 150)) < 0.1)
    narrow, wide = (
        vmse.VMSERegressor(**QUICK).fit(csr_array(own), X[:, 0]) for own in (X[:, :9], X)
    )
    assert_agrees(narrow, X[:, :9])
    with pytest.raises(ValueError, match=r"to_onnx is not available.*sparse"):
        to_onnx(wide)


@pytest.mark.parametrize("link", OUTPUTS)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation_and_link_agrees(activation, link):
    rng = np.random.default_rng(0)
    hidden = [(), (5,), (7, 3)][(len(activation) + len(link)) % 3]
    architecture = Architecture(4, hidden, 3, activation, link, (3, 3, 2, 1), 2, 7)
    networks = Networks(architecture, aligned_zeros(2, architecture.n_stored))
    networks.weights[:, architecture.live] = rng.normal(size=(2, len(architecture.live))) / 3
    networks.intercepts[-1][0] = -30, 30, 0  # Beyond the exp link's limit.
    rows = np.hstack([rng.uniform(-0.6, 0.6, (200, 4)), rng.integers(7, size=(200, 2))], dtype="f4")
    graph = Graph()
    outputs = member_outputs(graph.input("x", np.float32, 6, ""), networks)
    outputs = outputs.op("Transpose", perm=[1, 0, 2])
    (found,) = open_session(graph.finish({"y": (outputs, [2, 3])})).run(None, {"x": rows})
    wanted = networks.predict_members(Examples.of(rows), np.arange(200, dtype=np.int32))
    assert_allclose(found.swapaxes(0, 1), wanted, 1e-4, 0 if link == "exp" else 3e-5)


def numbers_table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"wide": rng.standard_cauchy(300), "few": rng.integers(4, size=300)})
    return X.assign(tiny=X.wide * 1e-300, flag=np.where(X.few, 1.0, np.nan), two=X.few > 1)


@given(st.lists(st.floats(allow_infinity=False) | st.integers(-1, 4), min_size=1, max_size=20))
def test_any_number_is_scaled_alike(values):
    assert_encodes(numbers_table, pd.DataFrame(dict.fromkeys(numbers_table(), values), dtype=float))


def test_infinity_is_an_error():
    with pytest.raises(InvalidArgument, match="contains infinity"):
        encoding(numbers_table)[1](numbers_table().assign(few=-np.inf))


LEVELS = ["New York", "a", "A", "NA", "Crème brûlée", "007", "1.5", "True", "x y z", "ÖL", None]


def levels_table():
    return pd.DataFrame({"level": [x for n, x in enumerate(LEVELS, start=21) for _ in range(n)]})


@given(
    st.sampled_from(
        [*LEVELS[:-1], "", "n/a", "7", "7.0", "+15e-1", "1", "false", "new", "x y z w"]
    ),
    st.sampled_from([str, str.upper, str.lower, str.title]),
    st.sampled_from(["{}", " {}", "{}  "]),
    st.sampled_from([" ", "   "]),
)
def test_a_level_is_found_however_it_is_spelled(level, case, frame, space):
    cells = [
        frame.format(case(level)).replace(" ", space),
        "Cre\u0300me bru\u0302le\u0301e",
        *LEVELS,
    ]
    assert_encodes(levels_table, pd.DataFrame({"level": cells}), marked=(0,))


@pytest.mark.parametrize(
    "levels",
    [
        [0, 0.1, -3, None],
        [True, False],
        [2**60, 2**60 + 1],
        [1, "one", 2.5],
        [dt.date(2020, 1, 1), dt.datetime(2020, 1, 1, 5)],
        [pd.Interval(0, 1), pd.Interval(1, 2)],
        [pd.Timedelta(hours=1), pd.Timedelta(days=2)],
    ],
    ids=str,
)
def test_levels_of_any_type_are_found(levels):
    def table(cells=levels * 9):
        return pd.DataFrame({"level": pd.Series(cells, dtype=object)})

    others = [-0.0, float(np.float32(0.1)), 5, None]
    assert_encodes(table, table(levels + others), marked=(0,))


@pytest.mark.parametrize(
    ("seen", "new", "unreadable"),
    [
        (
            [*map(str, range(30)), "unknown"],
            ["45", " 07 ", "-1.5e2", ">20", "n/a", "true"],
            "1,200",
        ),
        (["3G", "4G", "5G"], ["6G", " 4G", "2.5G", "6 G", "wifi", None], "G6"),
        (["36 months", "60 months"], ["48 months", "none"], "4 years"),
        (["$1,000", "$25,000", "-$50"], ["$1,234,567.5", "$7", "-$3,000"], "€5"),
        (["1.000,5 kg", "2,25 kg"], ["12.345,75 kg", "3 kg", "3kg"], "3 g"),
        (["09:30", "17:00", "12:15"], ["7:05", "23:59:59.5", "noon"], "5 pm"),
    ],
    ids=lambda cells: cells[0],
)
def test_text_that_is_both_a_level_and_a_number_is_read_or_refused(seen, new, unreadable):
    def table(cells=seen * 9):
        return pd.DataFrame({"cell": cells})

    assert isinstance(assert_encodes(table, table(seen + new)).columns[0], NumberedColumn)
    with pytest.raises(InvalidArgument, match="Column 'cell' holds a new value"):
        encoding(table, ())[1](table([unreadable]))


@pytest.mark.parametrize("zone", [None, "UTC", "+05:30", "America/New_York", "Australia/Lord_Howe"])
def test_hours_weekdays_and_seasons_follow_the_zones_clocks_in_any_century(zone):
    def table(seconds=range(1_600_000_000, 1_640_000_000, 40_000)):
        when = pd.Series(np.array(seconds).astype("M8[s]").astype("M8[us]")).dt.tz_localize("UTC")
        return pd.DataFrame({"when": when.dt.tz_convert(zone)})

    changes = [1615705200, 1636264800, 1617462000, 1633188600]
    near = np.add.outer(changes, [-60, -1, 0, 1]).ravel()
    anywhere = np.random.default_rng(0).integers(-8e9, 4e10, 2000)
    seconds = np.concatenate([near, anywhere, 1709164800 + 86_400 * np.arange(-1, 400), [-(2**63)]])
    (kind,) = assert_encodes(table, table(seconds)).columns
    assert isinstance(kind, CalendarColumn)
    assert len(kind.cycles) == 3


def test_dates_from_many_zones_are_given_as_text():
    def table():
        times = pd.date_range("2023-01-01", periods=500, freq="21h", tz="America/St_Johns")
        return pd.DataFrame({"when": [moment.isoformat() for moment in times]})

    others = ["2024-02-29 23:59:59.25+09:00", "1969-12-31T07:08Z", "2100-03-01", "2023-05-05 10:00"]
    X = pd.DataFrame({"when": [*table().when, *others, None]})
    assert assert_encodes(table, X).columns[0].has_many_zones
    with pytest.raises(InvalidArgument, match="Column 'when' needs dates such as"):
        encoding(table, ())[1](pd.DataFrame({"when": ["31/01/2024"]}))


def test_times_durations_amounts_and_long_integers_are_read():
    steps = np.arange(60)

    def table():
        return pd.DataFrame(
            {
                "wait": pd.to_timedelta(steps**2 * 1234567, "ns").where(steps != 9),
                "time": [dt.time(n // 3, n) for n in steps.tolist()],
                "price": [f"${n * 321:,}" for n in steps],
                "serial": 2**50 + steps**2,
                "stamp": pd.array([None, *(-(2**62) + steps[1:] ** 3)], "Int64"),
            }
        )

    fed = table().assign(time=steps // 3 * 3600 + steps * 60, price=steps * 321)
    assert all(kind.origin for kind in assert_encodes(table, table(), fed).columns[3:])


def test_what_cannot_be_exported_is_named(monkeypatch):
    y = np.arange(40.0)

    def fitted(columns):
        return vmse.VMSERegressor(**QUICK).fit(pd.DataFrame(columns), y)

    odd = fitted({"a": y})
    object.__setattr__(odd._model.blend, "predictors", (SimpleNamespace(is_precise=False),))
    for model, error, message in [
        (vmse.KernelSmoother(), TypeError, r"compile\(\)"),
        (TABLE, TypeError, "got DataFrame"),
        (vmse.VMSEClassifier(), NotFittedError, "not fitted"),
        (fitted({"": y}), ValueError, "non-empty text"),
        (fitted({"id": [2**70 + n for n in range(40)]}), ValueError, "'id' holds integers beyond"),
        (odd, ValueError, "holds a SimpleNamespace"),
    ]:
        with pytest.raises(error, match=message):
            to_onnx(model)
    monkeypatch.setitem(sys.modules, "vmse._export._models", None)
    with pytest.raises(ModuleNotFoundError, match="needs onnx"):
        to_onnx(odd)
