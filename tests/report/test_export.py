import csv
import io

import pytest

from support.records import empty_record, sweep_record
from sweepyard.report.export import csv_file, trials_csv


def rows(record):
    return list(csv.DictReader(io.StringIO(trials_csv(record), newline="")))


def test_every_trial_has_a_row_with_unrounded_numbers():
    record = sweep_record(10, pruned=0.5, failed=0.2)
    record.best.objective = -1.5e-05
    for row, trial in zip(rows(record), record.trials, strict=True):
        assert (row["status"], row["reason"]) == (trial.status, trial.reason or "")
        assert float(row["params.lr"]) == trial.params["lr"]
        assert (float(row["objective"]) if row["objective"] else None) == trial.objective


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", " =1", "\r=1", "\n=1"])
def test_text_never_becomes_a_formula(text):
    record = sweep_record(1)
    record.trials[0].params, record.trials[0].reason = {text: text}, text
    (row,) = rows(record)
    assert row["reason"].startswith("'")
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in [*row, *row.values()])


def test_parameters_keep_their_types_and_cannot_shadow_a_column():
    record = sweep_record(1)
    record.trials[0].params = {"status": True, "none": None, "shift": -3}
    (row,) = rows(record)
    assert [row[f"params.{name}"] for name in ("status", "none", "shift")] == ["true", "null", "-3"]
    assert row["status"] == "completed"


def test_the_file_is_marked_as_utf8_only_where_excel_needs_that():
    assert csv_file(empty_record()).startswith(b"number,status,objective,")
    record = sweep_record(1)
    record.trials[0].params = {"größe": "groß"}
    assert csv_file(record).startswith(b"\xef\xbb\xbfnumber,")
