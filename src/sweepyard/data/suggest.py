"""A first suite, drafted from data that is known to be good."""

import io
import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any

import pyarrow.compute as pc

from sweepyard.data.gate import Subject, check_files, subjects_of
from sweepyard.data.scan import Table
from sweepyard.data.sources import Sources
from sweepyard.data.structure import check_structure
from sweepyard.data.verdict import ChannelVerdict, Validation
from sweepyard.spec.pipeline import Pipeline

MAX_CATEGORIES = 20
#: Room on either side of the range that was seen, as a share of it.
MARGIN = 0.25


def draft(pipeline: Pipeline, sources: Sources) -> Validation:
    """Each table's verdict holds its `suggested` suite. The present suites are not run."""
    validation = Validation()
    with subjects_of(pipeline, sources) as subjects:
        for subject in subjects:
            validation.channels[subject.name] = _draft(subject, validation.warnings)
    return validation


def _draft(subject: Subject, warnings: list[str]) -> ChannelVerdict:
    if not subject.kinds:
        return check_files(subject).verdict
    subject.keep = True
    table = subject.table
    found = check_structure(table, subject.source.channel, set(), subject.built_in)
    warnings += [f"{subject.name}: {warning}" for warning in found.warnings]
    return ChannelVerdict(
        passed=not found.errors,
        rows=table.rows,
        columns=table.columns,
        files=len(table.files),
        failures=found.errors,
        suggested=None if found.errors else suggest(table),
    )


def suggest(table: Table) -> list[dict[str, Any]]:
    """A suite that this table passes, with room for more data of its kind."""
    suite = [
        _expect("table_columns_to_match_set", column_set=table.columns),
        _expect("table_row_count_to_be_between", min_value=max(1, table.rows // 2)),
    ]
    ends, categories = _survey(table)
    for name in table.columns:
        share = table.filled[name] / table.rows
        if share == 1:
            suite.append(_expect("column_values_to_not_be_null", column=name))
        elif (mostly := math.floor(100 * (share - max(0.05, (1 - share) / 2))) / 100) > 0:
            suite.append(_expect("column_values_to_not_be_null", column=name, mostly=mostly))
        seen = categories.get(name)
        repeats = seen and table.filled[name] >= 5 * len(seen)
        if seen and repeats and (table.is_text(name) or seen == {0, 1}):
            suite.append(_expect("column_values_to_be_in_set", column=name, value_set=sorted(seen)))
        elif bounds := _bounds(ends.get(name, [])):
            suite.append(_expect("column_values_to_be_between", column=name, **bounds))
    return suite


def _expect(what: str, **kwargs: Any) -> dict[str, Any]:
    return {"type": f"expect_{what}", "kwargs": kwargs}


def _survey(table: Table) -> tuple[dict[str, list[float]], dict[str, set[Any]]]:
    """Each chunk's lowest and highest number, and the values of columns that have few."""
    names = [name for name in table.columns if table.is_number(name) or table.is_text(name)]
    ends: dict[str, list[float]] = {name: [] for name in names if table.is_number(name)}
    categories: dict[str, set[Any]] = {name: set() for name in names}
    for _, chunk in table.chunks(names):
        for name in ends:
            ends[name] += [v for v in pc.min_max(chunk[name]).as_py().values() if v is not None]
        for name in list(categories):
            distinct = chunk[name].unique().drop_null()
            categories[name].update(distinct[: MAX_CATEGORIES + 1].to_pylist())
            if len(categories[name]) > MAX_CATEGORIES:
                del categories[name]
    return ends, categories


def _bounds(ends: list[float]) -> dict[str, float]:
    """Round figures beyond the range. What was never negative stays so."""
    if not ends:
        return {}
    low, high = min(ends), max(ends)
    room = MARGIN * ((high - low) or abs(high) or 1)
    if not math.isfinite(high + room) or not math.isfinite(low - room):
        return {}
    # Enough digits to tell the two ends apart.
    digits = 2 + max(0, math.floor(math.log10(max(abs(low), abs(high), room) / room / 4)))
    lowest = max(low - room, 0) if low >= 0 else low - room
    return {
        "min_value": _rounded(lowest, digits, ROUND_FLOOR),
        "max_value": _rounded(high + room, digits, ROUND_CEILING),
    }


def _rounded(value: float, digits: int, direction: str) -> float:
    rounded = float(Context(digits, direction).plus(Decimal(repr(value))))
    return int(rounded) if rounded.is_integer() and abs(rounded) < 1e15 else rounded


def as_yaml(pipeline: Pipeline, validation: Validation) -> str:
    """The drafts under the keys where they belong in the pipeline file."""
    from ruamel.yaml import YAML
    from ruamel.yaml.comments import CommentedMap

    def one_line(kwargs: dict[str, Any]) -> CommentedMap:
        mapping = CommentedMap(kwargs)
        mapping.fa.set_flow_style()
        return mapping

    document: dict[str, Any] = {}
    for name, verdict in validation.channels.items():
        if verdict.suggested:
            suite = [each | {"kwargs": one_line(each["kwargs"])} for each in verdict.suggested]
            if name in pipeline.data.channels:
                document.setdefault("data", {"channels": {}})["channels"][name] = {
                    "expectations": suite
                }
            else:
                document["registry"] = {"evaluate": {"expectations": suite}}
    if not document:
        return "# No channel is a table. If one should be, set its `format`.\n"
    yaml, text = YAML(), io.StringIO()
    yaml.width = 10_000
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(document, text)
    return (
        "# Drafted from today's data. Review it, then merge it into the pipeline file.\n"
        + text.getvalue()
    )
