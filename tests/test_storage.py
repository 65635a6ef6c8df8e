import datetime as dt
import io
import json
import os
import pickle
import pickletools
import re
import zipfile
from dataclasses import make_dataclass, replace
from decimal import Decimal
from functools import cache
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_allclose, assert_array_equal
from saved_models import FIXTURES, MAKERS, TABLE, X, answers, unused_tags, y
from sklearn.exceptions import NotFittedError

import vmse
from vmse._storage._archive import _parse_array
from vmse._storage._schema import FORMAT_VERSION, RECORDS

each_kind = pytest.mark.parametrize("kind", MAKERS)
each_version = pytest.mark.parametrize("version", [1, FORMAT_VERSION])


@cache
def fitted(kind):
    return MAKERS[kind]()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("models") / "model.vmse"


def round_trip(model, path):
    vmse.save(model, path)
    return vmse.load(path)


def entries_of(kind, version=1, scratch=None):
    if version != 1:
        vmse.save(fitted(kind), scratch)
    source = FIXTURES / "version-1" / f"{kind}.vmse" if version == 1 else scratch
    with zipfile.ZipFile(source) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_entries(path, entries, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)


def as_npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


@each_kind
def test_a_model_comes_back_bit_for_bit(kind, path):
    model = fitted(kind)
    loaded = round_trip(model, path)
    assert type(loaded) is type(model)
    assert vars(loaded).keys() == vars(model).keys()
    assert_array_equal(answers(kind, loaded), answers(kind, model))
    first_bytes = path.read_bytes()
    vmse.save(loaded, path)
    assert path.read_bytes() == first_bytes


class Pipe(io.RawIOBase):
    """Cannot seek, and moves only a few bytes at a time."""

    def __init__(self):
        self.held = bytearray()

    def write(self, data):
        self.held += data[:999]
        return min(len(data), 999)

    def readinto(self, buffer):
        n = min(len(buffer), len(self.held), 999)
        buffer[:n], self.held = self.held[:n], self.held[n:]
        return n


@each_kind
def test_an_open_file_gets_the_bytes_of_a_path_and_stays_open(kind, path):
    model, pipe = fitted(kind), Pipe()
    vmse.save(model, path)
    vmse.save(model, pipe)
    assert pipe.held == path.read_bytes()
    assert_array_equal(answers(kind, vmse.load(pipe)), answers(kind, model))
    with path.open("w+b") as file:
        file.write(b"head")
        vmse.save(model, file)
        file.seek(4)
        assert_array_equal(answers(kind, vmse.load(file)), answers(kind, model))
        assert not file.closed


def test_what_is_wrong_with_an_open_file_is_named(path):
    model, memory = fitted("bag"), io.BytesIO()
    vmse.save(model, memory)
    with pytest.raises(ValueError, match=r"already at its end.*seek\(0\)"):
        vmse.load(memory)
    with pytest.raises(ValueError, match=r"Cannot load this file.*cut off"):
        vmse.load(io.BytesIO(memory.getvalue()[:-30]))
    with path.open("w+") as text:
        with pytest.raises(TypeError, match=r'binary file.*"wb"'):
            vmse.save(model, text)
        with pytest.raises(TypeError, match=r'binary file.*"rb"'):
            vmse.load(text)
    with pytest.raises(TypeError, match=r"BytesIO; got bytes"):
        vmse.load(memory.getvalue())
    path.write_text("no model")
    with path.open("rb") as file, pytest.raises(ValueError, match=re.escape(repr(str(path)))):
        vmse.load(file)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_released_files_open_on_every_level(level, version):
    folder = FIXTURES / f"version-{version}"
    for kind, wanted in json.loads((folder / "answers.json").read_text()).items():
        found = answers(kind, vmse.load(folder / f"{kind}.vmse"))
        assert_allclose(found, wanted, 1e-5, 1e-6 if version == 1 else 1e-5, err_msg=kind)


def test_the_released_files_use_every_tag():
    assert not unused_tags(FIXTURES / f"version-{FORMAT_VERSION}")


def test_a_released_file_goes_on_learning():
    model = vmse.load(FIXTURES / "version-2" / "updated.vmse")
    before = model.predict(TABLE).mean()
    assert model.partial_fit(TABLE, y + 1).predict(TABLE).mean() > before


@pytest.mark.parametrize(
    "values",
    [
        ["a", "\x00 ü \ud800 \"'"],
        [1, 2**70],
        [0.5, np.inf],
        [True, False],
        [b"a", b"\xff"],
        [Decimal("1.10"), Decimal(2)],
        [UUID(int=1), UUID(int=2)],
        [("a", 1), ("b", 2)],
        [dt.date(2020, 1, 1), dt.time(3, 4)],
        [dt.timedelta(1, 2, 3), dt.datetime(2020, 1, 1, tzinfo=ZoneInfo("Europe/Paris"))],
        [pd.Timestamp("2020-01-01 00:00:00.000000001", tz="Asia/Tokyo"), pd.Timedelta(5)],
        [pd.Interval(0, 1), pd.Interval(1.0, 2.5, "both")],
        [pd.Period("2020Q1"), pd.Period("2020-02")],
        [np.int8(3), np.datetime64("2020-01-01")],
    ],
    ids=lambda values: type(values[0]).__name__,
)
def test_categories_and_names_keep_their_types(values, path):
    column = pd.Series(values * 30, dtype=object)
    table = pd.DataFrame({7: column, 2.5: X[:, 0]})
    model = vmse.VMSERegressor("fast", categorical_features=range(1)).fit(table, y)
    loaded = round_trip(model, path)
    ((name, levels),) = loaded.categories_.items()
    assert {(type(level), level) for level in levels} == {(type(v), v) for v in values}
    assert name == 7
    assert_array_equal(loaded.predict(table[[2.5, 7]]), model.predict(table))
    assert_array_equal(loaded.predict(table), model.predict(table))


@pytest.mark.parametrize("dtype", ["bool", "i1", "u8", "f4", "U5", "O", "M8[D]"])
def test_labels_keep_their_type(dtype, path):
    labels = np.where(y > 0.5, "1", "0").astype(dtype) if dtype in "U5O" else (y > 0.5) + 0
    labels = labels.astype(dtype)
    class_weight = {labels.tolist()[0]: 2.0}
    model = vmse.VMSEClassifier("fast", class_weight=class_weight).fit(X, labels)
    loaded = round_trip(model, path)
    assert loaded.predict(X).dtype == labels.dtype
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert loaded.get_params() == model.get_params()


@each_kind
@settings(max_examples=80)
@given(st.floats(0, 1, exclude_max=True), st.binary(max_size=4), st.sampled_from([0, 1, 4, 10**9]))
def test_damaged_bytes_give_an_error_or_the_intact_model(kind, path, where, junk, n_lost):
    original = FIXTURES / "version-1" / f"{kind}.vmse"
    data = original.read_bytes()
    # Squaring favours the end, where the ZIP directory is.
    at = int((1 - where**2) * (len(data) - 1))
    path.write_bytes(data[:at] + junk + data[at + n_lost :])
    try:
        model = vmse.load(path)
    except ValueError:
        return
    assert_array_equal(answers(kind, model), answers(kind, vmse.load(original)))


@each_kind
@each_version
def test_no_array_of_the_wrong_shape_or_type_gets_through(kind, version, path):
    entries = entries_of(kind, version, path)
    write_entries(path, entries)
    original = vmse.load(path)
    wanted = answers(kind, original)
    # Labels may have any type.
    labels = re.search(rb'"classes_?": \["array", (\d+)', entries["model.json"])
    labels = labels and f"{int(labels[1])}.npy"
    for name in entries.keys() - {"model.json"}:
        array = np.load(io.BytesIO(entries[name]))
        wrong = [array[None], np.atleast_1d(array)[..., 1:], np.zeros(array.shape, "m8[s]")]
        for replacement in wrong:
            write_entries(path, {**entries, name: as_npy(replacement)})
            try:
                model = vmse.load(path)
            except ValueError:
                continue
            # What passes is only a report, such as the leverages; nothing is computed from it.
            if name == labels:
                assert_array_equal(model.predict_proba(TABLE), original.predict_proba(TABLE))
            else:
                assert_array_equal(answers(kind, model), wanted, err_msg=name)


def leaves(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from leaves(child)


@each_kind
@each_version
@settings(max_examples=60)
@given(st.integers(0, 10**6), st.sampled_from([None, -1, 0, 3, 10**9, 0.5, "x", [], {}, ["eval"]]))
def test_an_edited_document_gives_an_error_or_a_working_model(kind, version, path, where, junk):
    entries = entries_of(kind, version, path)
    document = json.loads(entries["model.json"])
    places = list(leaves(document))
    parent, key = places[where % len(places)]
    parent[key] = junk
    write_entries(path, {**entries, "model.json": json.dumps(document)})
    try:
        result = answers(kind, vmse.load(path))
    except ValueError:
        return
    assert len(result) == len(answers(kind, fitted(kind)))


@given(
    hnp.arrays(
        st.sampled_from(["?", "u1", "<i2", ">i4", "<f4", "<f8", ">f8", "<U3", "<M8[us]"]),
        hnp.array_shapes(min_dims=0, min_side=0, max_side=12),
    ),
    st.sampled_from("CF"),
)
def test_an_array_is_read_as_numpy_reads_it(array, order):
    data = as_npy(array.copy(order))
    found, wanted = _parse_array(data), np.load(io.BytesIO(data))
    assert_array_equal(found, wanted)
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype.newbyteorder("="))
    assert found.flags.f_contiguous == wanted.flags.f_contiguous


def test_unfit_files_are_named(path):
    entries = entries_of("bag")
    huge = entries["0.npy"].replace(b"'shape': (", b"'shape': (99999999999,", 1)
    newer = entries["model.json"].replace(b'"version": 1', b'"version": 99')
    for changes, message in [
        ({"model.json": newer}, "format version 99.*newer"),
        ({"model.json": "[" * 10**6}, "RecursionError"),
        ({"model.json": " " * (2**26 + 1)}, "limited to"),
        ({"0.npy": huge[: len(entries["0.npy"])]}, "Cannot load"),
        ({"0.npy": as_npy(np.array([print]))}, "header does not match"),
    ]:
        write_entries(path, entries | changes)
        with pytest.raises(ValueError, match=message):
            vmse.load(path)
    write_entries(path, entries, zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match="compressed"):
        vmse.load(path)
    path.write_bytes(pickle.dumps(fitted("bag")))
    with pytest.raises(ValueError, match="not a vmse model"):
        vmse.load(path)


def test_a_failed_save_leaves_the_old_file_whole(tmp_path, monkeypatch):
    path = tmp_path / "model.vmse"
    vmse.save(fitted("bag"), path)
    before = path.read_bytes()
    with pytest.raises(NotFittedError):
        vmse.save(vmse.VMSERegressor(), path)
    with pytest.raises(TypeError, match="takes a fitted vmse model"):
        vmse.save(TABLE, path)

    def disk_full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        vmse.save(fitted("regressor"), path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.name == "nt", reason="POSIX permissions and links")
def test_saving_over_a_file_keeps_its_permissions_and_links(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    vmse.save(fitted("bag"), link)
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o600
    assert isinstance(vmse.load(real), vmse.Bag)


@pytest.mark.skipif(os.name == "nt", reason="POSIX permissions and pipes")
def test_save_replaces_only_a_plain_writable_file_and_names_the_users_path(tmp_path):
    locked, pipe, folder = (tmp_path / name for name in ("locked", "pipe", "folder"))
    locked.write_text("kept")
    locked.chmod(0o444)
    os.mkfifo(pipe)
    folder.mkdir()
    for target in locked, pipe, folder, tmp_path / "absent" / "model.vmse":
        with pytest.raises(OSError, match=re.escape(repr(str(target)))):
            vmse.save(fitted("bag"), target)
    assert (locked.read_text(), pipe.is_fifo()) == ("kept", True)
    assert len(list(tmp_path.iterdir())) == 3


def test_a_file_from_a_system_with_32_bit_integers_opens(path):
    entries = entries_of("regressor")
    for name in entries.keys() - {"model.json"}:
        array = np.load(io.BytesIO(entries[name]))
        entries[name] = as_npy(array.astype(np.int32) if array.dtype == np.int64 else array)
    assert entries != entries_of("regressor")
    write_entries(path, entries)
    original = vmse.load(FIXTURES / "version-1" / "regressor.vmse")
    assert_array_equal(answers("regressor", vmse.load(path)), answers("regressor", original))


@each_kind
def test_a_pickle_names_nothing_private_and_keeps_all_that_was_set(kind):
    model = pickle.loads(pickle.dumps(fitted(kind)))
    vars(model)["note"] = "mine"
    data = pickle.dumps(model)
    words = [word for _, word, _ in pickletools.genops(data) if isinstance(word, str)]
    assert not [word for word in words if word.startswith("vmse.")]
    assert pickle.loads(data).note == "mine"
    assert_array_equal(answers(kind, pickle.loads(data)), answers(kind, fitted(kind)))


class Subclass(vmse.VMSERegressor):
    pass


def test_a_subclass_and_its_generator_survive_pickling():
    model = Subclass("fast", random_state=np.random.default_rng(0)).fit(X, y)
    copy = pickle.loads(pickle.dumps(model))
    assert type(copy) is Subclass
    assert_array_equal(copy.predict(X), model.predict(X))
    assert_array_equal(copy.fit(X, y).predict(X), model.fit(X, y).predict(X))


def test_renaming_a_class_and_its_field_changes_only_the_schema(path, monkeypatch):
    vmse.save(fitted("regressor"), path)
    record = RECORDS["recipe"]
    names = ["title" if key == "name" else key for key in record.fields]
    kind = make_dataclass("Summary", names)
    monkeypatch.setitem(RECORDS, "recipe", replace(record, kind=kind, renamed={"name": "title"}))
    monkeypatch.setitem(RECORDS["regressor"].fields, "recipes", tuple)
    titles = [recipe.title for recipe in vmse.load(path).recipes_]
    assert titles == [recipe.name for recipe in fitted("regressor").recipes_]


@pytest.mark.parametrize("kind", [vmse.VMSERegressor, vmse.VMSEClassifier])
def test_only_the_out_of_bag_predictions_grow_with_the_rows(kind, path):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(997, 3))
    target = inputs[:, 0] + 2 * rng.normal(size=997)
    model = kind(random_state=0).fit(inputs, target if kind is vmse.VMSERegressor else target > 0)
    vmse.save(model, path)
    with np.load(path) as archive:
        arrays = [archive[name] for name in archive.files if name != "model.json"]
    assert [a.size for a in arrays if 997 in a.shape] == [model.oob_prediction_.size]
    others = np.concatenate([a.ravel() for a in arrays if a.dtype == "f8" and 997 not in a.shape])
    assert not np.isin(abs(others), [abs(target), *np.atleast_2d(model.oob_prediction_.T)]).any()
