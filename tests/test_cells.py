"""Amounts, dates, times and durations in the spellings that people use."""

import datetime as dt
import pickle
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import vmse
from vmse._table._encoder import Encoder
from vmse._table._numeric import NumberReader
from vmse._table._reader import Table

pytestmark = pytest.mark.filterwarnings("error")

N = 300
rng = np.random.default_rng(0)
counts = rng.integers(1, 86_000, N)
amounts = np.round((counts - 30_000) / 7, 2)
moments = pd.Timestamp("2020") + pd.to_timedelta(counts * 1020, "s")
clocks = pd.to_datetime(counts, unit="s")
waits = pd.to_timedelta(10 * counts, "s")


def table(cells):
    return Table(pd.DataFrame({"x": cells}))


def encoder(cells):
    return Encoder.fit(table(cells), (), slice(None))


def read(cells, trained_on=None):
    return encoder(cells if trained_on is None else trained_on).reader.read(table(cells))[:, 0]


def fit(X, y, **settings):
    return vmse.VMSERegressor("fast", random_state=0, n_jobs=1, **settings).fit(X, y)


def spell(form, values=amounts, marks=",."):
    return [form.format(x).translate(str.maketrans(",.", marks)) for x in values.tolist()]


def microseconds(times):
    return np.asarray(times).astype(f"{times.dtype.kind}8[us]").astype(np.int64)


@pytest.mark.parametrize(
    ("form", "marks"),
    [
        *[(form, ",.") for form in ["{}", " {:+.2f} ", "{:e}", "{:,.2f}", "${:,.2f}", "{}%"]],
        *[(form, ",.") for form in ["{} kg", "{}°C", "USD {}", "{} m²", "{} years old", "~{}"]],
        ("{} %", ".,"),
        ("{:,.2f} €", ".,"),
        ("{:,.2f}", "\u202f,"),
        ("CHF {:,.2f}", "\u2019."),
    ],
)
def test_amounts_are_read(form, marks):
    assert_array_equal(read(spell(form, marks=marks)), amounts)


def test_signs_plurals_and_gaps_in_amounts():
    cells = ["-$1,200.50", "$-3", "\u2212$4", "$\uff15", "0", " N/A ", "#DIV/0!", "", None]
    assert_array_equal(read(cells), [-1200.5, -3, -4, 5, 0, *[np.nan] * 4])
    assert_array_equal(read(["1 year", "2 years", "3 Years"]), [1, 2, 3])
    assert_array_equal(read(spell("${:,}", counts)), counts)


@pytest.mark.parametrize(
    ("form", "unit"),
    [
        *[(form, "D") for form in ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d"]],
        *[(form, "D") for form in ["%d-%b-%Y", "%b %d, %Y", "%A, %d %B %Y", "%d%b%Y"]],
        *[(form, "M") for form in ["%Y-%m", "%m/%Y", "%B %Y"]],
        *[(form, "s") for form in ["%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%Y%m%dT%H%M%SZ"]],
        ("%a, %d %b %Y %H:%M:%S GMT", "s"),
    ],
)
def test_dates_are_read(form, unit):
    wanted = microseconds(moments.to_numpy().astype(f"M8[{unit}]"))
    assert_array_equal(read(moments.strftime(form)), wanted)


def test_quarters_times_and_durations_are_read():
    quarters = moments.to_period("Q")
    assert_array_equal(read(quarters.astype(str)), microseconds(quarters.start_time))
    for form in "%H:%M:%S", "%I:%M:%S %p":
        assert_array_equal(read(clocks.strftime(form)), 1e6 * counts)
    assert_array_equal(read(clocks.strftime("%Hh%M")), 6e7 * (counts // 60))
    for spans in waits, -waits:
        for cells in spans.astype(str), list(map(str, spans.to_pytimedelta())):
            assert_array_equal(read(cells), microseconds(spans))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["unknown", *spell("{}")], "'unknown', which is not a number"),
        (["unknown", *spell("{}", counts)], "'unknown', which is not a number"),
        (["about 5 kg", *spell("{} kg")], "'about 5 kg'"),
        (["3.5 lb", *spell("{} kg")], "'3.5 lb', which differs .* 'kg'"),
        (["950", *spell("{}k")], "'950', which differs"),
        ([f"{n % 900}{'KMB'[n % 3]}" for n in counts], "which differs"),
        (["(12.50)", *spell("{}")], r"'\(12.50\)'"),
        ([f"{n % 3 + 4}'{n % 11}\"" for n in counts], "is not a number"),
        (["1.234", *spell("{}", marks=".,")], "'1.234', which may have '.' for thousands"),
        (spell("{:,}", counts), "may have ',' for thousands or for decimals"),
        (spell("{:,} €", counts, ".,"), "may have '.' for thousands or for decimals"),
        ([f"{n % 12 + 1:02}/{n % 11 + 1:02}/2024" for n in counts], "the day or the month first"),
        ([f"01/{n % 6 + 1:02}/2024" for n in counts], "the day or the month first"),
        (["01/31/2024", *moments.strftime("%d/%m/%Y")], "in another order"),
        (moments.strftime("%Y/%d/%m"), "in no known form"),
        (moments.strftime("%d-%b-%y"), "no year of four digits"),
        (moments.strftime("%Y-%m-%d %H:%M EST"), "names a zone without its offset"),
        (moments.strftime("%Y-%m-%d %H:%M UTC+2"), "can be read in two ways"),
        (moments.strftime("%d janvier %Y"), "in no known form"),
        (["soon", *moments.strftime("%Y-%m-%d")], "'soon', which is not a date"),
        (["59:01", *clocks.strftime("%H:%M:%S")], "may be hours or minutes"),
        ([f"{n // 3600}h {n % 60}m" for n in counts], "not a duration in a known form"),
        ([wait.isoformat() for wait in waits], "not a duration in a known form"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_ambiguous_or_unreadable_is_refused_by_name(cells, message):
    with pytest.raises(ValueError, match=f"Column 'x' of X looks like .*{message}.*categorical_f"):
        encoder(cells)
    assert "x" in Encoder.fit(table(cells), [0], slice(None)).categories


@pytest.mark.parametrize(
    "codes",
    [
        [f"{n % 30}{'ABCDEF'[n % 6]}" for n in counts],
        [f"{n % 30} {['High Street', 'Mill Lane', 'Broadway'][n % 3]}" for n in counts],
        [f"1.{n % 7}.{n % 5 + 10}" for n in counts],
        [f"{n % 20}-{n % 20 + 4}" for n in counts],
        [f"Store {n % 40}" for n in counts],
        [f"{n % 5}_{n % 7}" for n in counts],
        [["1d", "2h", "30min"][n % 3] for n in counts],
    ],
    ids=lambda codes: codes[0],
)
def test_codes_with_digits_stay_categories(codes):
    fitted = encoder(codes)
    assert fitted.layout.n_dense == 0
    assert set(fitted.categories["x"]) == {code for code in codes if codes.count(code) > 1}


@pytest.mark.parametrize(
    ("trained_on", "cell"),
    [
        (amounts, "1,5"),
        (amounts, "5 kg"),
        (amounts, dt.date(2020, 1, 1)),
        (spell("{}%"), 0.5),
        (spell("${}"), "€5"),
        (spell("{:,.2f}", marks=".,"), 1.234),
        (moments, 44_962),
        (moments, "01/02/2024"),
        (moments.strftime("%d/%m/%Y"), "01/31/2024"),
        (waits, 60),
        (["unknown", *spell("{}", counts % 50)], "1,200"),
    ],
    ids=lambda value: "" if np.ndim(value) else str(value),
)
def test_a_cell_in_another_unit_or_notation_is_refused_at_prediction(trained_on, cell):
    with pytest.raises(ValueError, match=r"Column 'x' of X is read as \w+, but holds"):
        read([cell], trained_on)


def test_the_spelling_learned_at_fit_holds_for_any_batch_and_after_saving(tmp_path):
    X = pd.DataFrame({"day": moments.strftime("%d/%m/%Y"), "cost": spell("{} €", marks=".,")})
    model = fit(X, counts)
    vmse.save(model, tmp_path / "model")
    wanted = model.predict(pd.DataFrame({"day": [dt.date(2021, 2, 1)], "cost": [1.234]}))
    for same in model, vmse.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert same.predict(pd.DataFrame({"day": ["01/02/2021"], "cost": ["1,234 €"]})) == wanted


def test_booleans_as_text_are_numbers_where_training_had_booleans():
    assert_array_equal(read(["True", " false", "TRUE"], counts > 40_000), [1, 0, 1])


def test_recurring_integers_with_words_keep_their_order_and_their_words():
    ages = 2 * (counts % 40)
    X = pd.DataFrame({"age": np.where(counts % 7, ages.astype(str), "withheld")})
    model = fit(X, np.where(counts % 7, ages, 150))
    got = model.predict(pd.DataFrame({"age": ["21", "61", "withheld"]}))
    assert got[0] + 15 < got[1] < 90
    assert got[2] == pytest.approx(150, abs=10)


def test_thousands_that_a_csv_reader_took_for_decimals_are_reported():
    sizes = np.append(counts, [420, 730, 950])
    misread = np.where(sizes < 1000, sizes, sizes / 1000)
    with pytest.warns(UserWarning, match="Column 'x' of X holds .* point for thousands"):
        encoder(misread).warn_of_lost_cells(table(misread))
    for sound in sizes, sizes / 1000, np.append(counts / 1000, [999] * 9), misread.round(1):
        encoder(sound).warn_of_lost_cells(table(sound))


def test_a_lone_word_among_recurring_integers_is_reported():
    cells = ["about 12", *spell("{}", counts % 50)]
    assert_array_equal(read(cells), [np.nan, *counts % 50])
    with pytest.warns(UserWarning, match="Column 'x' of X holds 'about 12' among its numbers"):
        encoder(cells).warn_of_lost_cells(table(cells))


@pytest.mark.parametrize("base", [2**52, 2**60, -(2**63), 2**64 - 100])
@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_long_integers_keep_their_differences(base, library):
    steps = counts % 100
    cells = np.array([base + step for step in steps.tolist()], "u8" if base > 2**63 else "i8")
    X = library({"x": cells, "other": amounts})
    reader = NumberReader.fit(Table(X))
    numbers = reader.read(Table(X))[:, 0]
    assert_array_equal(numbers - numbers[0], steps - steps[0])
    as_text = library({"x": cells[:2].astype(str), "other": amounts[:2]})
    for batch in X[:2], as_text, [[cell, 0.5] for cell in cells[:2].tolist()]:
        assert_array_equal(reader.read(Table(batch))[:, 0], numbers[:2])
    assert fit(X, steps).oob_score_ > 0.99


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("n_rows", [1, N])
def test_the_number_reader_counts_microseconds_in_any_unit(library, n_rows):
    times = {"day": moments.to_numpy(), "wait": waits.to_numpy()}
    reader = NumberReader.fit(Table(library({**times, "size": amounts})))
    assert [column.measure for column in reader.columns] == ["date", "duration", "number"]
    wanted = np.column_stack([microseconds(moments), microseconds(waits), amounts])
    for unit in "ms", "us", "ns":
        cast = {name: x.astype(f"{x.dtype.kind}8[{unit}]") for name, x in times.items()}
        got = reader.read(Table(library({**cast, "size": amounts})[:n_rows]))
        assert_array_equal(got, wanted[:n_rows])
    brief = Table(library({"wait": counts.astype("m8[ns]"), "size": amounts})[:n_rows])
    assert_allclose(NumberReader.fit(brief).read(brief)[:, 0], counts[:n_rows] / 1000)


def test_distant_dates_beside_fine_ones_do_not_overflow():
    X = pd.DataFrame({"end": np.array(["9999-12-31", "2000"], "M8[s]"), "now": moments[:2]})
    for same in X, pa.Table.from_pandas(X):
        assert_array_equal(
            NumberReader.fit(Table(same)).read(Table(same))[:, 0], microseconds(X.end)
        )


def test_a_date_column_knows_its_zone():
    zoned = moments.tz_localize("UTC").tz_convert("Asia/Tokyo")
    offset = dt.timezone(dt.timedelta(hours=9))
    for cells, zone in [
        (moments, None),
        (zoned, ZoneInfo("Asia/Tokyo")),
        (zoned.astype(str), offset),
        (zoned.strftime("%d %b %Y %H:%M %z"), offset),
    ]:
        assert NumberReader.fit(table(cells)).columns[0].tzinfo == zone
        assert_array_equal(read(cells), microseconds(moments))


@pytest.mark.parametrize("cells", [["red", "blue"], pd.Categorical([1, 2])])
def test_the_number_reader_refuses_categories_by_name(cells):
    with pytest.raises(ValueError, match="Column 'x' of X holds categories"):
        NumberReader.fit(table(cells))
