"""Finding the objective's value, and its step, in a line that a script printed."""

import math
import re
from collections.abc import Callable

from sweepyard.spec.sweep import Objective

_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_WORDS = r"(?i:nan|infinity|inf|null|none)\b"
_NUMBER = rf"[-+\u2212]?(?:{_DIGITS}|{_WORDS})"
#: Anywhere in a line. A hyphen after a letter or digit joins words, and is no sign.
_ANY_NUMBER = re.compile(rf"(?:(?<!\w)[-+\u2212])?(?:{_DIGITS}|\b{_WORDS})")
#: As in `tensor(0.5)`, `np.float32(0.5)` and `"0.5"`.
_WRAPPER = r"""(?:[A-Za-z][\w.]*\(|["'])?"""
#: What would make a name the end of a longer one: val_loss, eval-loss, train/loss, train:loss.
_WHOLE = r"(?<![\w./@-])(?<![A-Za-z_]:)"
_PRINTED_NAME = re.compile(rf"""([A-Za-z][\w./@:-]*?)["']?\s*[=:]\s*{_WRAPPER}{_NUMBER}""")
#: CloudWatch writes control characters in octal.
_COLOUR = re.compile(r"(?:\x1b|#033)\[[0-9;?]*[A-Za-z]")
_CONTROL = re.compile(r"#01[015]|[\b\r\t]")
_LOG_LEVEL = re.compile(r"^(?:DEBUG|INFO|WARNING|ERROR|CRITICAL):(?:[\w.]+:(?=\s*[^-+.\d\s]))?")
#: How many numbers of one line are tried as the one that a user's regex missed.
_MAX_MISSES = 8


def _to_float(text: str) -> float:
    if text.lstrip("+-").lower() in ("null", "none"):
        return math.nan
    return float(text.replace(",", "").replace("\u2212", "-"))


def _plain(line: str) -> str:
    return _LOG_LEVEL.sub("", _CONTROL.sub(" ", _COLOUR.sub("", line)))


def _name_pattern(name: str) -> str:
    # SageMaker calls XGBoost's `validation-rmse` `validation:rmse`.
    return _WHOLE + re.escape(name).replace(":", "[:-]") + r"""["']?"""


def printed_names(lines: list[str]) -> list[str]:
    """The names that were given numbers, for suggesting one when the objective is missing."""
    return list(dict.fromkeys(n for line in lines for n in _PRINTED_NAME.findall(_plain(line))))


class MetricParser:
    """Of several values on a line the last counts, since progress bars rewrite theirs."""

    def __init__(self, objective: Objective, warn: Callable[[str], None]) -> None:
        self.objective = objective
        self._warn = warn
        self._needle = objective.metric.rpartition(":")[2]
        self._value = re.compile(
            rf"{_name_pattern(objective.metric)}\s*[=:]\s*{_WRAPPER}({_NUMBER})"
        )
        self._regex = re.compile(objective.regex) if objective.regex else None
        # Counters are also printed as in `Epoch 3/10` and `Epoch [3/10]`.
        self._step = objective.step and re.compile(
            rf"{_name_pattern(objective.step)}[\s=:\[]+{_WRAPPER}({_DIGITS})", re.IGNORECASE
        )

    def value(self, line: str) -> float | None:
        if self._regex:
            return self._by_regex(self._regex, line)
        if self._needle not in line or line.startswith("Namespace("):  # argparse's echo
            return None
        found = self._value.findall(_plain(line))
        return _to_float(found[-1]) if found else None

    def step(self, line: str) -> float | None:
        found = self._step.findall(_plain(line)) if self._step else None
        return _to_float(found[-1]) if found else None

    def _by_regex(self, regex: re.Pattern[str], line: str) -> float | None:
        # A regex may be written for either spelling of a tab.
        for text in dict.fromkeys((line.replace("\t", "#011"), line.replace("#011", "\t"))):
            if matches := list(regex.finditer(text)):
                return self._whole_number(text, matches[-1])
        return self._missed_number(regex, line.replace("\t", "#011"))

    def _whole_number(self, text: str, match: re.Match[str]) -> float | None:
        group = match.lastindex and next(
            i for i in range(1, match.lastindex + 1) if match[i] is not None
        )
        start, end = match.span(group) if group else (match.end(), match.end())
        # Blank out tabs' digits, but keep every position.
        numbers = _ANY_NUMBER.finditer(text.replace("#011", "    "), max(0, start - 64))
        number = next((n for n in numbers if n.end() > start), None)
        if number is None or number.start() > end:
            self._warn(
                "sweep.objective.regex matched a line but captured no number, so that line was "
                "skipped. Put the parentheses around the number."
            )
            return None
        if number.start() < start or len(number[0].rstrip(".")) > end - number.start():
            self._warn_of_partial_regex()
        return _to_float(number[0])

    def _missed_number(self, regex: re.Pattern[str], text: str) -> float | None:
        """A value that the regex would have matched but for its sign, exponent or being NaN."""
        odd = [n for n in _ANY_NUMBER.finditer(text) if n[0].strip("0123456789.")]
        for number in reversed(odd[-_MAX_MISSES:]):
            plain = f"{text[: number.start()]}1.0{text[number.end() :]}"
            if any(match.start(1) == number.start() for match in regex.finditer(plain)):
                self._warn_of_partial_regex()
                return _to_float(number[0])
        return None

    def _warn_of_partial_regex(self) -> None:
        self._warn(
            "sweep.objective.regex does not cover all of a printed number (its sign, decimals or "
            "exponent, or a NaN), so the whole number was read instead. Capture "
            r"`([-+]?[0-9.]+(?:[eE][-+]?[0-9]+)?|nan|inf)`, or remove the regex."
        )
