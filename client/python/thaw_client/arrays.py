"""Result files as NumPy's arrays. Imported only when one is wanted, since NumPy is slow to load."""

import csv
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MRC_HEADER_BYTES = 1024
_MRC_TYPES = {0: "i1", 1: "<i2", 2: "<f4", 6: "<u2", 12: "<f2"}


def from_npy(data: bytes) -> NDArray[Any]:
    return np.asarray(np.load(io.BytesIO(data)))


def from_mrc(data: bytes) -> NDArray[Any]:
    header = np.frombuffer(data, "<i4", count=24).tolist()
    values = np.frombuffer(data, _MRC_TYPES[header[3]], offset=_MRC_HEADER_BYTES + header[23])
    return values.reshape(header[2::-1]).copy()


def from_csv(text: str) -> NDArray[np.void]:
    header, *rows = csv.reader(io.StringIO(text, newline=""))
    columns = {key: _column([row[i] for row in rows]) for i, key in enumerate(header)}
    table = np.empty(len(rows), [(key, column.dtype) for key, column in columns.items()])
    for key, column in columns.items():
        table[key] = column
    return table


def _column(cells: list[str]) -> NDArray[Any]:
    try:
        # Python would read the name 20240101_0007 as a number.
        if not any("_" in cell for cell in cells):
            is_whole = all(cell.removeprefix("-").isdecimal() for cell in cells)
            return np.array([int(cell) if is_whole else float(cell or "nan") for cell in cells])
    except ValueError:
        pass
    return np.array(cells, dtype=str)
