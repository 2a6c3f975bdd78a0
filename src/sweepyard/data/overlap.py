"""Rows that a model would be both trained and judged on."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sweepyard.data.scan import Table

_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Shared(NamedTuple):
    rows: int
    example: str


def row_hashes(chunk: Any) -> Any:
    """64 bits for each row. Equal values give equal bits, whatever type holds a number."""
    hashes = np.zeros(len(chunk), dtype=np.uint64)
    for column in chunk.columns:
        hashes = hashes * _MIXER + _value_hashes(column)
    return hashes


def _value_hashes(column: Any) -> Any:
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        # Adding zero turns -0.0 into 0.0.
        floats = column.cast(pa.float64(), safe=False).to_numpy() + 0.0
        hashes = pd.util.hash_array(floats)
        if pa.types.is_integer(column.type) and not column.null_count:
            inexact = np.abs(floats) >= 2**53
            hashes[inexact] = pd.util.hash_array(column.to_numpy()[inexact])
        return hashes
    if not pa.types.is_string(column.type):
        texts = [None if value is None else str(value) for value in column.to_pylist()]
        column = pa.chunked_array([texts], pa.string())
    coded = pc.dictionary_encode(column.fill_null("").combine_chunks())
    distinct = pd.util.hash_array(coded.dictionary.to_numpy(False), categorize=False)
    return distinct[coded.indices.to_numpy()]


def shared_rows(training: Table, held_out: Table) -> Shared | None:
    """How many held-out rows are in the training data too. Holds 17 bytes a held-out row.

    One table may lack some of the other's columns, such as the label.
    """
    columns = [name for name in held_out.columns if name in training.types]
    if not columns or len(columns) < min(len(training.columns), len(held_out.columns)):
        return None
    wanted = np.concatenate([row_hashes(chunk) for _, chunk in held_out.chunks(columns)])
    wanted.sort()
    found = np.zeros(len(wanted), dtype=bool)  # set at the first of each run of equal hashes
    example = None
    for start, chunk in training.chunks(columns):
        hashes = row_hashes(chunk)
        order = hashes.argsort()  # sorted keys are looked up several times faster
        places = np.searchsorted(wanted, hashes[order]).clip(max=len(wanted) - 1)
        hits = wanted[places] == hashes[order]
        found[places[hits]] = True
        if example is None and hits.any():
            example = training.row(start + int(order[hits].min())).place
    if example is None:
        return None
    firsts = np.flatnonzero(found)
    return Shared(int((np.searchsorted(wanted, wanted[firsts], "right") - firsts).sum()), example)
