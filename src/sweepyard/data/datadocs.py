"""GX's Data Docs page for a table's results, as one file that loads nothing."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any

import great_expectations as gx
from great_expectations.core import (
    ExpectationSuiteValidationResult,
    ExpectationValidationResult,
    RunIdentifier,
)
from great_expectations.render.renderer import ValidationResultsPageRenderer
from great_expectations.render.view import DefaultJinjaPageView

from sweepyard.data import engine
from sweepyard.data.files import some
from sweepyard.data.judge import Judged
from sweepyard.data.scan import Table

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
#: GX's page takes its scripts, styles, icons and logo from other sites.
_REMOTE = re.compile(
    r"<script\b.*?</script>|<link\b[^>]*>|<img\b[^>]*>|@font-face\s*\{.*?\}", re.DOTALL
)


def render(name: str, table: Table, judged: Sequence[Judged]) -> str:
    passed = sum(each.check.passed for each in judged)
    with engine.quiet():
        result = ExpectationSuiteValidationResult(
            success=all(each.check.passed or each.check.severity != "critical" for each in judged),
            results=[_result(each, table) for each in judged],
            suite_name=name,
            statistics={
                "evaluated_expectations": len(judged),
                "successful_expectations": passed,
                "unsuccessful_expectations": len(judged) - passed,
                "success_percent": 100 * passed / len(judged),
            },
            meta={
                "great_expectations_version": gx.__version__,
                "run_id": RunIdentifier(run_name=name, run_time=datetime.now(UTC)),
                "batch_spec": {"files": some(f.name for f in table.files), "rows": table.rows},
            },
        )
        document = ValidationResultsPageRenderer().render(result)
        page = DefaultJinjaPageView().render(document, show_how_to_buttons=False)
    style = files("sweepyard.data").joinpath("datadocs.css").read_text()
    policy = f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    page = _REMOTE.sub("", page).replace("<head>", f"<head>{policy}", 1)
    return page.replace("</head>", f"<style>{style}</style></head>", 1)


def _result(judged: Judged, table: Table) -> Any:
    outcome = judged.outcome
    failure = {
        "raised_exception": outcome.error is not None,
        "exception_message": outcome.error,
        "exception_traceback": judged.check.detail,
    }
    return ExpectationValidationResult(
        success=outcome.success,
        expectation_config=engine.configure(judged.expectation),
        result={} if outcome.error else outcome.result,
        exception_info=failure,
    )
