"""Takes columns out of each library's tables, touching none but those asked for."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain
from math import nan
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals import dependencies
from numpy.typing import NDArray
from scipy.sparse import csr_array, issparse
from sklearn.utils import check_array

from vmse._networks import Floats
from vmse._table._cells import factorize

# Up to here, copying a frame's cells costs less than visiting its columns one by one.
FEW_ROWS = 256
EXACT_INTEGERS = 2**53  # Float64 holds every integer below this.
_PLAIN_TYPES = {float, int, bool, type(None), np.float64, np.float32, np.int64, np.bool_}
_NUMPY_DTYPES = {
    **dict.fromkeys("biuf", nw.Float64()),
    "M": nw.Datetime(),
    "m": nw.Duration(),
}


class Container:
    def __init__(self, source: Any, names: Sequence[Any] | None = None) -> None:
        self.source, self.names = source, names
        self.shape: tuple[int, int] = source.shape

    @cached_property
    def dtypes(self) -> list[Any]:
        """Narwhals' type for each column."""
        return nw.from_native(self.source, eager_only=True).schema.dtypes()

    def cells(self, column: int) -> NDArray[Any]:
        """The values as they are, to the last bit."""
        raise NotImplementedError

    def distinct(self, column: int) -> tuple[list[Any], NDArray[np.intp]]:
        return factorize(self.cells(column))

    def typed(self, column: int) -> NDArray[Any] | None:
        """NumPy's numbers, dates in UTC or durations, if the column's type is such."""
        cells = self.cells(column)
        return cells if cells.dtype.kind in "biufmM" else None

    def block(self, columns: NDArray[np.intp]) -> Floats | None:
        """Plain numbers from columns in increasing order, where taking them together is quicker."""
        return None

    @property
    def sparse_columns(self) -> NDArray[np.intp]:
        """Those that store only their non-zeros."""
        return np.empty(0, np.intp)

    def nonzeros(self, columns: NDArray[np.intp]) -> csr_array | None:
        """If these columns are sparse, a matrix of the table's shape that holds at least them."""
        return None

    def take(self, columns: list[int]) -> "Container":
        """These named columns alone, in this order."""
        return ChosenColumns(self, columns)

    def take_rows(self, rows: NDArray[np.intp]) -> "Container":
        """Before any cell is read."""
        is_frame = isinstance(self, PandasFrame | ArrowTable)
        taken = open_container(self.source.take(rows) if is_frame else self.source[rows])
        taken.names = self.names
        return taken


class ChosenColumns(Container):
    """A view, since a frame's own selection takes longer than a row's prediction."""

    def __init__(self, source: Container, columns: list[int]) -> None:
        self.source, self._columns = source, columns
        self.names = source.names and [source.names[column] for column in columns]
        self.shape = source.shape[0], len(columns)

    @cached_property
    def dtypes(self) -> list[Any]:
        return [self.source.dtypes[column] for column in self._columns]

    def cells(self, column: int) -> NDArray[Any]:
        return self.source.cells(self._columns[column])

    def distinct(self, column: int) -> tuple[list[Any], NDArray[np.intp]]:
        return self.source.distinct(self._columns[column])

    def typed(self, column: int) -> NDArray[Any] | None:
        return self.source.typed(self._columns[column])

    def block(self, columns: NDArray[np.intp]) -> Floats | None:
        wanted = np.array(self._columns)[columns]
        ordered = np.sort(wanted)
        block = self.source.block(ordered)
        return None if block is None else block.take(ordered.searchsorted(wanted), axis=1)

    @property
    def sparse_columns(self) -> NDArray[np.intp]:
        return np.flatnonzero(np.isin(self._columns, self.source.sparse_columns))

    def nonzeros(self, columns: NDArray[np.intp]) -> csr_array | None:
        cells = self.source.nonzeros(np.sort(np.array(self._columns)[columns]))
        return None if cells is None else cells[:, self._columns]

    def take_rows(self, rows: NDArray[np.intp]) -> Container:
        return ChosenColumns(self.source.take_rows(rows), self._columns)


class Array(Container):
    @cached_property
    def dtypes(self) -> list[Any]:
        return [_NUMPY_DTYPES.get(self.source.dtype.kind, nw.Object())] * self.shape[1]

    def cells(self, column: int) -> NDArray[Any]:
        return self.source[:, column]

    def block(self, columns: NDArray[np.intp]) -> Floats | None:
        block = self.source if len(columns) == self.shape[1] else self.source[:, columns]
        kind = block.dtype.kind
        if kind in "biuf" or (kind == "O" and set(map(type, block.flat)) <= _PLAIN_TYPES):
            return block.astype(np.float64, copy=False)
        return None


class SparseMatrix(Container):
    def __init__(self, source: Any) -> None:
        if source.ndim != 2:
            raise ValueError(f"A sparse X needs two dimensions; got shape {source.shape}.")
        if source.dtype.kind == "c":
            raise ValueError("Complex data not supported: X holds complex numbers.")
        matrix = source.tocsr()
        # The flags that X keeps about its order go stale if its arrays are edited.
        matrix = csr_array((matrix.data, matrix.indices, matrix.indptr), matrix.shape)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        super().__init__(matrix)

    @cached_property
    def dtypes(self) -> list[Any]:
        return [nw.Float64()] * self.shape[1]

    def cells(self, column: int) -> NDArray[Any]:
        return self.source[:, [column]].toarray()[:, 0]

    def block(self, columns: NDArray[np.intp]) -> Floats:
        # SciPy's own selection costs as much as the table is wide, even for one row.
        matrix, block = self.source, np.zeros((self.shape[0], len(columns)))
        places = np.searchsorted(columns[:-1], matrix.indices)
        kept = np.flatnonzero(columns[places] == matrix.indices)
        block[np.searchsorted(matrix.indptr, kept, "right") - 1, places[kept]] = matrix.data[kept]
        return block

    @property
    def sparse_columns(self) -> NDArray[np.intp]:
        return np.arange(self.shape[1])

    def nonzeros(self, columns: NDArray[np.intp]) -> csr_array:
        return self.source


class Records(Array):
    """Rows as dicts. As in pandas, a key that only some rows have is a gap in the others."""

    names: list[Any]

    def __init__(self, rows: Sequence[Mapping[Any, Any]], names: list[Any]) -> None:
        self._rows, self.names, self.shape = rows, names, (len(rows), len(names))

    @cached_property
    def source(self) -> NDArray[np.object_]:
        cells = chain.from_iterable([map(row.get, self.names) for row in self._rows])
        return np.fromiter(cells, object, self.shape[0] * self.shape[1]).reshape(self.shape)

    def take(self, columns: list[int]) -> Container:
        return Records(self._rows, [self.names[column] for column in columns])


class StructuredArray(Container):
    def __init__(self, source: NDArray[Any]) -> None:
        self.source, self.names = source, source.dtype.names or ()
        self.shape = len(source), len(self.names)

    @cached_property
    def dtypes(self) -> list[Any]:
        fields = (self.source.dtype[column] for column in range(self.shape[1]))
        return [_NUMPY_DTYPES.get(field.kind, nw.Object()) for field in fields]

    def cells(self, column: int) -> NDArray[Any]:
        return _unmasked(self.source[self.source.dtype.names[column]])


class PandasFrame(Container):
    def __init__(self, source: Any) -> None:
        super().__init__(source, source.columns.tolist())
        self._copy = self._copy_cells()

    @cached_property
    def dtypes(self) -> list[Any]:
        """Narwhals refuses repeated names, which extra columns may have."""
        if self.source.columns.is_unique:
            return super().dtypes
        return Container(self.source.set_axis(range(self.shape[1]), axis=1)).dtypes

    def _copy_cells(self) -> Array | None:
        """All the cells of a short frame, unless the type that they share would change some."""
        if not (0 < self.shape[0] <= FEW_ROWS and self.names):
            return None
        # pandas casts a categorical's gaps to integers or booleans, and long integers to floats.
        try:
            with np.errstate(invalid="raise"):
                array = self.source.to_numpy()
        except FloatingPointError:
            return None
        kind = array.dtype.kind
        if kind in "mMc":
            return None
        if kind == "b" or (kind == "f" and _may_be_rounded(array)):
            # A lone column would pass through floats even on its way to objects.
            return Array(self.source.to_numpy(object)) if self.shape[1] > 1 else None
        return Array(array)

    def cells(self, column: int) -> NDArray[Any]:
        if self._copy:
            return self._copy.cells(column)
        series = self.source.iloc[:, column]
        return (series if isinstance(series.dtype, np.dtype) else series.astype(object)).to_numpy()

    def distinct(self, column: int) -> tuple[list[Any], NDArray[np.intp]]:
        if not self._copy and (series := self.source.iloc[:, column]).dtype.name == "category":
            codes, places = factorize(series.array.codes)
            present = series.array.categories[[code for code in codes if code >= 0]]
            return [None] * (len(codes) - len(present)) + present.tolist(), places
        return super().distinct(column)

    def typed(self, column: int) -> NDArray[Any] | None:
        if self._copy:
            return self._copy.typed(column)
        series = self.source.iloc[:, column]
        if isinstance(series.dtype, np.dtype):
            return series.to_numpy() if series.dtype.kind in "biufmM" else None
        if series.dtype.kind in "biuf":
            return series.to_numpy(np.float64, na_value=nan)
        if hasattr(series.dtype, "pyarrow_dtype"):
            return _typed_arrow(series.array.__arrow_array__())
        dtype = getattr(series.dtype, "base", None)  # For dates, the type without its zone.
        return series.to_numpy(dtype) if dtype is not None and dtype.kind in "mM" else None

    def block(self, columns: NDArray[np.intp]) -> Floats | None:
        return self._copy.block(columns) if self._copy else None

    @cached_property
    def sparse_columns(self) -> NDArray[np.intp]:
        sparse = dependencies.get_pandas().SparseDtype
        return np.flatnonzero([
            isinstance(own, sparse) and own.kind in "biuf" and own.fill_value == 0
            for own in self.source.dtypes
        ])  # fmt: skip

    @cached_property
    def _nonzeros(self) -> csr_array:
        cells = self.source.iloc[:, self.sparse_columns].sparse.to_coo().tocsr()
        return csr_array((cells.data, self.sparse_columns[cells.indices], cells.indptr), self.shape)

    def nonzeros(self, columns: NDArray[np.intp]) -> csr_array | None:
        return self._nonzeros if np.isin(columns, self.sparse_columns).all() else None


class PolarsFrame(Container):
    def cells(self, column: int) -> NDArray[Any]:
        return np.fromiter(self.source.to_series(column).to_list(), object, self.shape[0])

    def typed(self, column: int) -> NDArray[Any] | None:
        polars, series = dependencies.get_polars(), self.source.to_series(column)
        dtype = series.dtype
        if dtype.is_float() or dtype in (polars.Datetime, polars.Date, polars.Duration):
            return series.to_numpy()
        if dtype.is_numeric() or dtype == polars.Boolean:
            return series.cast(polars.Float64).to_numpy()
        return None

    def block(self, columns: NDArray[np.intp]) -> Floats | None:
        if not 0 < self.shape[0] <= FEW_ROWS // 16:
            return None
        frame = self.source
        if len(columns) < self.shape[1]:
            frame = type(frame)([frame.to_series(column) for column in columns.tolist()])
        rows = frame.rows()
        is_plain = all(set(map(type, row)) <= _PLAIN_TYPES for row in rows)
        return np.array(rows, np.float64) if is_plain else None


class ArrowTable(Container):
    def cells(self, column: int) -> NDArray[Any]:
        return np.fromiter(self.source.column(column).to_pylist(), object, self.shape[0])

    def typed(self, column: int) -> NDArray[Any] | None:
        return _typed_arrow(self.source.column(column))


def _typed_arrow(cells: Any) -> NDArray[Any] | None:
    types, dtype = dependencies.get_pyarrow().types, cells.type
    if types.is_boolean(dtype):
        return cells.cast("float64").to_numpy()
    is_typed = types.is_primitive(dtype) and not (
        types.is_time(dtype) or types.is_interval(dtype) or types.is_null(dtype)
    )
    return cells.to_numpy() if is_typed else None


def open_container(X: Any) -> Container:
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind != "c":
        return Array(X)
    if isinstance(X, Container):
        return X
    if issparse(X):  # Before dicts, since one of SciPy's formats is one.
        return SparseMatrix(X)
    if isinstance(X, Mapping):
        return _open_dict(X)
    if isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
        return _open_dicts(X)
    if dependencies.is_narwhals_dataframe(X):
        X = X.to_native()
    if dependencies.is_pandas_dataframe(X):
        return PandasFrame(X)
    if dependencies.is_polars_dataframe(X):
        return PolarsFrame(X, X.columns)
    pyarrow = dependencies.get_pyarrow()
    if pyarrow and isinstance(X, pyarrow.Table | pyarrow.RecordBatch):
        return ArrowTable(pyarrow.table(X), X.schema.names)
    if dependencies.is_dask_dataframe(X):
        return open_container(X.compute())
    if dependencies.is_into_dataframe(X):
        return open_container(nw.from_native(X, eager_only=True).to_pandas())
    if hasattr(X, "collect"):
        raise TypeError("X is a lazy frame; call its collect() first.")
    if isinstance(X, np.ndarray) and X.dtype.names and X.ndim == 1:
        return StructuredArray(X)
    return Array(_as_array(X), list(X.columns) if hasattr(X, "columns") else None)


def open_column(x: Any) -> Container | None:
    """A table of one column, if x has one dimension. A Series gives it its name."""
    if isinstance(x, list | tuple | range):
        if not x or isinstance(x[0], Mapping) or np.ndim(x[0]):
            return None
        return open_container([[cell] for cell in x])
    if isinstance(x, np.ndarray):
        return open_container(x[:, None]) if x.ndim == 1 and not x.dtype.names else None
    if dependencies.is_narwhals_series(x):
        x = x.to_native()
    pandas, pyarrow = dependencies.get_pandas(), dependencies.get_pyarrow()
    if pandas and isinstance(
        x, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray
    ):
        container, name = open_container(pandas.DataFrame({0: x})), getattr(x, "name", None)
    elif dependencies.is_polars_series(x):
        container, name = open_container(x.to_frame()), x.name or None
    elif pyarrow and isinstance(x, pyarrow.Array | pyarrow.ChunkedArray):
        container, name = open_container(pyarrow.table({"x": x})), None
    else:
        return None
    container.names = None if name is None else [name]
    return container


def _open_dict(X: Mapping[Any, Any]) -> Container:
    """One row, or whole columns if every value is one."""
    if not (X and all(map(_is_column, X.values()))):
        return Records([X], list(X))
    lengths = {name: len(cells) for name, cells in X.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The columns of X differ in length: {lengths}.")
    columns = [np.fromiter(cells, object, len(cells)) for cells in X.values()]
    return Array(np.stack(columns, axis=1), list(X))


def _is_column(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim == 1
    is_series = dependencies.is_pandas_series(value) or dependencies.is_polars_series(value)
    return is_series or isinstance(value, list | tuple)


def _open_dicts(rows: Sequence[Any]) -> Records:
    for kind in set(map(type, rows)):
        if not issubclass(kind, Mapping):
            raise TypeError(f"X mixes dicts with rows of type {kind.__name__}.")
    return Records(rows, list(dict.fromkeys(chain.from_iterable(rows))))


def _as_array(X: Any) -> NDArray[Any]:
    if isinstance(X, list | tuple):
        if not X:
            return np.empty((0, 0))
        array = np.asarray(X)
        # NumPy turns numbers beside text into text, and long integers beside floats into floats.
        is_changed = array.dtype.kind in "SU" or (array.dtype == float and _may_be_rounded(array))
        X = np.array(X, object) if is_changed else array
    X = _unmasked(X)
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind != "c":
        return X
    checks = {"dtype": None, "ensure_all_finite": False, "ensure_min_samples": 0}
    return np.asarray(check_array(X, input_name="X", **checks))


def _unmasked(cells: Any) -> Any:
    if not isinstance(cells, np.ma.MaskedArray):
        return cells
    if not np.ma.is_masked(cells):
        return cells.data
    gap = np.array(None, cells.dtype if cells.dtype.kind in "fmM" else object)
    return np.where(cells.mask, gap, cells.data)


def _may_be_rounded(floats: NDArray[Any]) -> bool:
    return floats.itemsize >= 8 and bool(np.count_nonzero(np.abs(floats) >= EXACT_INTEGERS))
