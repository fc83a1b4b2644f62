"""Makes the body of a load: a file as it is, or an Arrow IPC stream of bounded batches.

Invariant: the stream gets its end marker only when every row has been sent, so the server stores
nothing of one that fails. A contiguous matrix is sent from where it lies.
"""

import os
from collections.abc import Iterator, Mapping
from io import RawIOBase
from typing import TYPE_CHECKING, Any, Protocol

import pyarrow as pa

from ._errors import RequestError
from ._http import Piece
from ._options import Layout, Names, encode
from ._types import is_list, without_views
from ._values import is_instance

if TYPE_CHECKING:
    from numpy.typing import NDArray

BATCH_BYTES = 4 << 20
SMALL_BYTES = 64 << 10
ARROW = "application/vnd.apache.arrow.stream"
# Any other, such as pandas' periods, would be read as the bare numbers that it is stored as.
PLAIN_EXTENSIONS = {"arrow.uuid", "arrow.json"}


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Data = ArrowStream | str | os.PathLike[str]
Matrices = Mapping[str, "NDArray[Any]"]


def body(
    data: Data, matrices: Matrices | None, layout: Layout, slicer: Names | None = None
) -> tuple[Iterator[Piece], str]:
    """Returns its pieces and its content type."""
    if isinstance(data, str | os.PathLike):
        if matrices is not None:
            raise RequestError("`matrix` goes beside a frame; read the file into one first")
        if not os.path.isfile(data):
            raise RequestError(
                f"`{os.fspath(data)}` is not a file; check the path, "
                "or use `cellcube load` for a folder, a glob or S3"
            )
        return _file(data), "application/octet-stream"
    if matrices is not None and not isinstance(matrices, Mapping):
        raise RequestError('`matrix` needs a name for its column, as in matrix={"pnl": values}')
    checked = {name: _matrix(name, matrix) for name, matrix in (matrices or {}).items()}
    is_transposed = layout.get("transpose", False)
    frame: Any = data
    if is_instance(data, "pandas", "DataFrame"):
        from ._frames import to_arrow, with_dates

        slicers = [own for _, own in encode(slicer=slicer)]
        data = with_dates(to_arrow(frame, is_transposed), slicers, layout.get("type") or ())
    elif is_instance(data, "polars", "DataFrame"):
        _check_polars(frame)
    if isinstance(data, pa.Table | pa.RecordBatch) or is_instance(data, "polars", "DataFrame"):
        sized: Any = data
        _check_rows(checked, len(sized))
    reader = _reader(data)
    if is_transposed and reader.schema and pa.types.is_floating(reader.schema[0].type):
        raise RequestError(
            f"with `transpose` the first column holds the labels, but `{reader.schema[0].name}` "
            "holds amounts; put the labels first, or in a named index"
        )
    attributes = pa.schema(map(_sendable, reader.schema))
    vectors = [(name, _vectors(matrix[:0]).type) for name, matrix in checked.items()]
    schema = pa.schema([*attributes, *vectors])
    for name in schema.names:
        if len(schema.get_all_field_indices(name)) > 1:
            raise RequestError(f"two columns are named `{name}`; rename or drop one")
    return _stream(schema, _batches(reader, attributes, checked)), ARROW


def _file(path: str | os.PathLike[str]) -> Iterator[Piece]:
    with open(path, "rb") as file:
        while piece := file.read(BATCH_BYTES):
            yield piece


def _check_polars(frame: Any) -> None:
    """Arrow has no type for the widest integers, and would get only the addresses of objects."""
    for name, whole in frame.schema.items():
        kind = whole
        while hasattr(kind, "inner"):
            kind = kind.inner
        if str(kind) in ("Int128", "UInt128"):
            target = "pl.Int64" if kind is whole else "pl.List(pl.Int64)"
            raise RequestError(
                f"column `{name}` holds {kind}, but whole numbers are stored in 64 bits; "
                f"convert it with `cast({target})`, or to text if they are longer ids"
            )
        if str(kind) == "Object":
            raise RequestError(
                f"column `{name}` holds Python objects; make them text, numbers, dates or lists"
            )


def _reader(data: object) -> pa.RecordBatchReader:
    # Through the C interface, an exception of the user's own generator would lose its class.
    if isinstance(data, pa.RecordBatchReader):
        return data
    try:
        return pa.RecordBatchReader.from_stream(data)
    except (TypeError, pa.ArrowInvalid) as error:
        raise RequestError(
            f"rows cannot be read from this {type(data).__name__}; give a pandas or Polars "
            "DataFrame, an Arrow table or stream, or a file's path, and any numpy array as `matrix`"
        ) from error


def _sendable(field: pa.Field) -> tuple[str, Any]:
    kind = field.type
    while isinstance(kind, pa.DictionaryType) or is_list(kind):
        kind = kind.value_type
    if isinstance(kind, pa.BaseExtensionType) and kind.extension_name not in PLAIN_EXTENSIONS:
        raise RequestError(
            f"column `{field.name}` is of type {kind.extension_name}, which no table holds; "
            "convert it to text, numbers or dates"
        )
    return field.name, without_views(field.type)


def _matrix(name: str, matrix: Any) -> "NDArray[Any]":
    import numpy as np

    problem = None
    if not isinstance(matrix, np.ndarray):
        problem = (
            f"is a {type(matrix).__name__}; give a numpy array whose rows are in the frame's "
            "order, as from `to_numpy()`, and the scenarios' names as `labels`"
        )
    elif isinstance(matrix, np.ma.MaskedArray):
        problem = "is masked; say what the masked values are, with `filled`"
    elif matrix.ndim != 2 or matrix.shape[1] == 0:
        problem = (
            f"has the shape {matrix.shape}; "
            "give it a row for each row of the frame, and a column for each scenario"
        )
    elif matrix.dtype.kind not in "fiu" or matrix.dtype.itemsize > 8:
        problem = f"holds {matrix.dtype}; convert it with `astype(float)`"
    if problem:
        raise RequestError(f"the matrix `{name}` {problem}")
    return np.asarray(matrix)


def _vectors(rows: "NDArray[Any]") -> pa.Array:
    """Copies the rows only if they are not one run of native numbers."""
    flat = rows.astype(rows.dtype.newbyteorder("="), order="C", copy=False).reshape(-1)
    return pa.FixedSizeListArray.from_arrays(pa.array(flat), rows.shape[1])


def _check_rows(matrices: Matrices, rows: int, is_all: bool = True) -> None:
    for name, matrix in matrices.items():
        if len(matrix) < rows or (is_all and len(matrix) > rows):
            raise RequestError(
                f"the matrix `{name}` has {len(matrix):,} rows, but the frame has "
                f"{'' if is_all else 'at least '}{rows:,}; give a row for each row of the frame, "
                "and a column for each scenario"
            )


def _batches(
    reader: pa.RecordBatchReader, attributes: pa.Schema, matrices: Matrices
) -> Iterator[list[pa.Array]]:
    """Yields the columns of each."""
    vector_bytes = sum(matrix[:1].nbytes for matrix in matrices.values())
    done = 0
    for whole in filter(len, reader):
        _check_rows(matrices, done + len(whole), is_all=False)
        batch = whole if whole.schema == attributes else whole.cast(attributes)
        step = max(1, BATCH_BYTES // (batch.nbytes // len(batch) + vector_bytes + 1))
        for start in range(0, len(batch), step):
            part = batch.slice(start, step)
            rows = slice(done, done := done + len(part))
            yield [*part.columns, *(_vectors(matrix[rows]) for matrix in matrices.values())]
    _check_rows(matrices, done)


def _stream(schema: pa.Schema, batches: Iterator[list[pa.Array]]) -> Iterator[Piece]:
    sink = _Sink()
    writer = pa.ipc.new_stream(sink, schema)
    for columns in batches:
        writer.write_batch(pa.RecordBatch.from_arrays(columns, schema=schema))
        yield from sink.take()
    writer.close()
    yield from sink.take()


class _Sink(RawIOBase):
    """Keeps Arrow's large buffers as they are, and joins the small ones between them."""

    def __init__(self) -> None:
        self._pieces: list[Piece] = []
        self._small = bytearray()

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        piece = memoryview(data)
        if len(piece) < SMALL_BYTES:
            self._small += piece
        else:
            self._pieces += [bytes(self._small), piece]
            self._small.clear()
        return len(piece)

    def take(self) -> list[Piece]:
        pieces, self._pieces = [*self._pieces, bytes(self._small)], []
        self._small.clear()
        return pieces
