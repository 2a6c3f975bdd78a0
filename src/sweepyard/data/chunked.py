"""GX's answer for a whole table, without holding the whole table.

- What judges each row by itself runs on chunks. The counts add up, and then `mostly` applies.
- Uniqueness runs on parts that are split by a hash of the values, so equal values meet.
- Anything else runs on the whole of the columns that it names, and loads no others.
"""

import gc
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from datetime import date, datetime
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from sweepyard.data import engine, scan
from sweepyard.data.engine import EXAMPLES, Outcome
from sweepyard.data.overlap import row_hashes
from sweepyard.data.scan import Table
from sweepyard.data.spool import Spool
from sweepyard.data.suites import columns_of
from sweepyard.spec.data import Expectation

_ROW_BY_ROW = re.compile(
    r"expect_(column_values_to_(not_)?"
    r"(be_(between|in_set|null|of_type|in_type_list|dateutil_parseable|json_parseable)"
    r"|match_(regex|regex_list|json_schema|strftime_format))"
    r"|column_value_lengths_to_(be_between|equal)"
    r"|column_pair_values_(a_to_be_greater_than_b|to_be_equal|to_be_in_set)"
    r"|multicolumn_(sum_to_equal|values_to_be_equal)"
    r"|select_column_values_to_be_unique_within_record)"
)
_SPELLING = re.compile(r"_match_(regex|strftime)|_lengths_|_dateutil_")
_UNIQUE = ("expect_column_values_to_be_unique", "expect_compound_columns_to_be_unique")
_RANKS = ("expect_column_median_to_be_between", "expect_column_quantile_values_to_be_between")
_SCHEMA = re.compile(r"expect_(table_column_count_|table_columns_|column_to_exist)")
_TEXT_TYPES = {"str", "string", "object", "object_", "O"}
_MAX_PARTS = 256
#: GX copies a whole frame for each check, so a wide chunk is shown to it a few checks at a time.
_CHECKS_AT_ONCE = 16
RANGE = re.compile(r"expect_column_(values|min|max)_to_be_between")


class _Pass(NamedTuple):
    """One reading of the table, shared by the expectations that need the same."""

    how: Literal["chunks", "parts", "whole", "schema"]
    columns: tuple[str, ...] = ()  # not for chunks, where all share one reading
    keys: tuple[str, ...] = ()  # what parts are split by
    dates: tuple[str, ...] = ()  # columns to read as points in time
    dense: bool = False  # leave out missing values, which GX would do with several copies
    as_text: bool = False  # numbers as they are written, such as the postal code 01234


def run_suite(table: Table, suite: Mapping[int, Expectation]) -> dict[int, Outcome]:
    passes: dict[_Pass, dict[int, Expectation]] = defaultdict(dict)
    for number, expectation in suite.items():
        adapted = _adapted(expectation, table)
        passes[_pass_for(adapted, table)][number] = adapted
    outcomes = {}
    for reading, group in passes.items():
        configurations = {number: engine.configure(each) for number, each in group.items()}
        needs = {number: _needs(each, table) for number, each in group.items()}
        numbers = list(group)
        parts: dict[int, list[Outcome]] = defaultdict(list)
        for frame in _frames(table, reading, _in_order(table, needs.values())):
            for at in range(0, len(numbers), _CHECKS_AT_ONCE):
                few = {n: configurations[n] for n in numbers[at : at + _CHECKS_AT_ONCE]}
                narrow = reading.how == "chunks"
                shown = frame[_in_order(table, (needs[n] for n in few))] if narrow else frame
                for number, outcome in _validate(shown, few, reading).items():
                    parts[number].append(outcome)
                del shown
            del frame
            if table.rows > scan.CHUNK_ROWS:
                _free_memory()
        for number, expectation in group.items():
            outcomes[number] = _merge(parts[number], expectation.kwargs.get("mostly"))
    return outcomes


def _in_order(table: Table, needs: Iterable[set[str]]) -> list[str]:
    needed = set[str]().union(*needs)
    return [name for name in table.columns if name in needed]


def _adapted(expectation: Expectation, table: Table) -> Expectation:
    """Where GX and pandas 3 disagree about text, time or numbers, say it so that both agree."""
    kind, kwargs = expectation.type, dict(expectation.kwargs)
    columns = columns_of(expectation)
    if kind.endswith(("_of_type", "_in_type_list")) and table.is_text(columns[0]):
        if _TEXT_TYPES.intersection(kwargs.get("type_list") or [kwargs.get("type_")]):
            kwargs.pop("type_list", None)
            kind, kwargs["type_"] = "expect_column_values_to_be_of_type", "str"
    elif kind.endswith("_to_be_between"):
        for key in ("min_value", "max_value"):
            if (moment := _moment(kwargs.get(key))) is not None:
                kwargs[key] = moment
    if len(columns) == 1 and table.is_number(columns[0]):
        held = table.types[columns[0]]
        if isinstance(kwargs.get("value_set"), list):
            kwargs["value_set"] = [_as_held(value, held) for value in kwargs["value_set"]]
        if RANGE.match(kind):
            kwargs |= {
                k: _as_held(kwargs[k], held) for k in ("min_value", "max_value") if k in kwargs
            }
    return expectation.model_copy(update={"type": kind, "kwargs": kwargs})


def _as_held(value: Any, kind: Any) -> Any:
    """A suite's value as a column of numbers would hold it: "007" is 7, and 0.1 may be 32 bits."""
    if isinstance(value, str) and re.fullmatch(r"[-+]?\d+(\.\d+)?", value):
        value = float(value) if "." in value else int(value)
    if isinstance(value, float) and pa.types.is_float32(kind):
        return pa.scalar(value, kind).as_py()
    return value


def _moment(bound: Any) -> datetime | None:
    if not (isinstance(bound, date) or re.match(r"\d{4}-\d\d-\d\d", str(bound))):
        return None
    try:
        moment: datetime = pd.to_datetime(bound, utc=True).tz_localize(None).to_pydatetime()
    except ValueError:
        return None
    return moment


def _pass_for(expectation: Expectation, table: Table) -> _Pass:
    kind, kwargs = expectation.type, expectation.kwargs
    if _SCHEMA.match(kind):
        return _Pass("schema")
    own = tuple(columns_of(expectation))
    timed = any(isinstance(kwargs.get(key), datetime) for key in ("min_value", "max_value"))
    dates = own if timed else ()
    # A condition such as `a > a.mean()` looks beyond its row.
    by_row = not re.search(r"\.\w+\(|\bin\s+[\w`]", _condition(expectation))
    if by_row and _ROW_BY_ROW.fullmatch(kind):
        spelt = _SPELLING.search(kind) and table.is_number(own[0]) and not _condition(expectation)
        return _Pass("chunks", dates=dates, as_text=bool(spelt))
    needs = tuple(sorted(_needs(expectation, table)))
    if by_row and kind in _UNIQUE and table.rows > scan.CHUNK_ROWS:
        return _Pass("parts", needs, keys=own)
    return _Pass("whole", needs, dates=dates, dense=kind in _RANKS and not _condition(expectation))


def _condition(expectation: Expectation) -> str:
    condition = expectation.kwargs.get("row_condition") or ""
    if isinstance(condition, str):
        return condition
    return json.dumps(condition, ensure_ascii=False, default=repr)


def _needs(expectation: Expectation, table: Table) -> set[str]:
    condition = _condition(expectation)
    found = (name for name in table.columns if name in condition)
    named = {name for name in found if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", condition)}
    own = columns_of(expectation)
    if not own and not expectation.type.startswith("expect_table_row_count"):
        return set(table.columns)  # a custom expectation, which may look anywhere
    return {*own, *named}


def _frames(table: Table, reading: _Pass, columns: list[str]) -> Iterator[Any]:
    """DataFrames whose index is the row's position in the table."""
    if reading.how == "schema":
        yield pd.DataFrame(columns=table.columns)
    elif not columns:
        yield pd.DataFrame(index=pd.RangeIndex(table.rows))
    elif reading.how == "whole":
        chunks = (c.drop_null() if reading.dense else c for _, c in table.chunks(columns))
        yield _frame(pa.concat_tables(chunks), table, 0)
    elif reading.how == "chunks":
        for start, chunk in table.chunks(columns, reading.as_text):
            yield _frame(chunk, table, start)
    else:
        yield from _parts(table, columns, reading.keys)


def _frame(chunk: Any, table: Table, start: int) -> Any:
    frame = chunk.to_pandas(split_blocks=True, use_threads=False)
    frame.index = pd.RangeIndex(start, start + len(frame))
    for name in frame.columns:
        if pa.types.is_boolean(table.types[name]) and table.filled[name] < table.rows:
            frame[name] = frame[name].astype(object)  # also in a chunk that has no gap
    return frame


def _parts(table: Table, columns: list[str], keys: Sequence[str]) -> Iterator[Any]:
    count = min(math.ceil(table.rows / scan.CHUNK_ROWS), _MAX_PARTS)
    stored: list[list[int]] = [[] for _ in range(count)]
    with closing(Spool()) as spool:
        for start, chunk in table.chunks(columns):
            part_of = row_hashes(chunk.select(keys)) % count
            chunk = chunk.append_column("position", pa.array(start + np.arange(len(chunk))))
            for part in np.unique(part_of):
                stored[part].append(spool.write(chunk.filter(part_of == part)))
        for numbers in filter(None, stored):
            part = pa.concat_tables(map(spool.read, numbers))
            frame = _frame(part.remove_column(len(columns)), table, 0)
            frame.index = part.columns[-1].to_numpy()
            del part
            yield frame


def _validate(frame: Any, configurations: dict[int, Any], reading: _Pass) -> dict[int, Outcome]:
    for name in reading.dates:
        moments = pd.to_datetime(frame[name], format="ISO8601", utc=True, errors="coerce")
        unread = frame.index[moments.isna() & frame[name].notna()]
        if len(unread):
            result = {"partial_unexpected_index_list": list(unread[:EXAMPLES])}
            error = "its bounds are dates, and some values are not dates like 2024-01-31"
            return dict.fromkeys(configurations, Outcome(False, result, error))
        frame[name] = moments.dt.tz_localize(None)
    limit = 2 * scan.CHUNK_ROWS
    if len(frame) <= limit:
        return engine.run(frame, configurations)
    # GX lists every unexpected row before it cuts the list short, so count them first.
    outcomes = {}
    for number, configuration in configurations.items():
        _free_memory()
        outcome = outcomes[number] = engine.run(frame, {number: configuration}, False)[number]
        unexpected = outcome.result.get("unexpected_count") or 0
        shows_early = configuration.type.endswith(("unique", "creasing"))
        if unexpected and (unexpected <= limit or shows_early):
            _free_memory()
            rows = frame if unexpected <= limit else frame.head(limit)
            found = engine.run(rows, {number: configuration})[number].result
            outcome.result |= {k: v for k, v in found.items() if k.startswith("partial_")}
    return outcomes


def _free_memory() -> None:
    gc.collect()  # GX's objects hold their frames in cycles
    pa.default_memory_pool().release_unused()


def _merge(parts: list[Outcome], mostly: float | None) -> Outcome:
    if len(parts) == 1 or any(p.error or "unexpected_count" not in p.result for p in parts):
        return min(parts, key=lambda part: (part.error is None, part.success))
    results = [part.result for part in parts]
    rows, missing, unexpected = (
        sum(result.get(key) or 0 for result in results)
        for key in ("element_count", "missing_count", "unexpected_count")
    )
    judged = rows - missing
    examples = sorted(
        (
            example
            for result in results
            for example in zip(
                result.get("partial_unexpected_index_list") or (),
                result.get("partial_unexpected_list") or (),
                strict=False,
            )
        ),
        key=lambda example: example[0],
    )[:EXAMPLES]
    values = [value for _, value in examples]
    merged = {
        "element_count": rows,
        "missing_count": missing,
        "unexpected_count": unexpected,
        "unexpected_percent": 100 * unexpected / judged if judged else None,
        "partial_unexpected_index_list": [index for index, _ in examples],
        "partial_unexpected_list": values,
        "partial_unexpected_counts": [
            {"value": value, "count": count}
            for value, count in Counter(map(str, values)).most_common()
        ],
    }
    share = 1 if mostly is None else float(mostly)
    return Outcome(not judged or (judged - unexpected) / judged >= share, merged)
