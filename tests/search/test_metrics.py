import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweepyard.jobs.backend import LogLine
from sweepyard.search.metrics import MetricParser, printed_names
from sweepyard.search.reading import MAX_POINTS, LogReading
from sweepyard.spec.sweep import Objective


def parser(warnings=None, metric="loss", **keys):
    warnings = [] if warnings is None else warnings
    return MetricParser(Objective(metric=metric, goal="minimize", **keys), warnings.append)


def read(lines, earlier=(), **keys):
    """`lines` are texts, or (text, host, stream)."""
    log = LogReading(parser(**keys), list(earlier))
    for line in lines:
        text, host, stream = (line, "algo-1", "s") if isinstance(line, str) else line
        log.feed(LogLine("job", host, stream, text))
    return log


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("loss=0.5", 0.5),
        ("loss: 1.5e-05", 1.5e-05),
        ("loss = -3.25;", -3.25),
        ("loss=\u22122E+3", -2000),
        ("final loss: .5.", 0.5),
        ("loss=1,234.5", 1234.5),
        ("loss=1,lr=2", 1),
        ('{"epoch": 1, "loss": 0.25, "val_loss": 9}', 0.25),
        ("{'loss': np.float32(0.125), 'eval-loss': 9}", 0.125),
        ("{'loss': '0.75'}", 0.75),
        ("loss: tensor(0.5000, grad_fn=<Mean>)", 0.5),
        ("INFO:root:loss=0.5", 0.5),
        ("INFO:loss:0.5", 0.5),
        ("[3]#011loss:0.5#011other:2", 0.5),
        ("1/9 - loss: 0.9\r5/9 - loss: 0.7\r9/9 - loss: 0.6 - val_loss: 0.8", 0.6),
        ("1/9 - loss: 0.9#010#010#0159/9 - #033[1mloss#033[0m: 0.6", 0.6),
        ("val_loss=0.5", None),
        ("eval-loss: 0.5 train/loss=1 val.loss=2 train:loss=3", None),
        ("loss_scale=2 loss@5=1", None),
        ("python train.py --loss=0.5", None),
        ("loss=huber loss=info", None),
        ("Namespace(loss=0.5, lr=1)", None),
    ],
)
def test_value_is_read_whole_and_by_its_whole_name(line, value):
    assert parser().value(line) == value


@pytest.mark.parametrize("text", ["nan", "NaN", "inf", "-Infinity", "null", "None"])
def test_a_value_that_is_no_number_replaces_the_last_good_one(text):
    assert read(["loss=0.5", f"loss: {text}"]).curve == [(1, 0.5), (2, None)]


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.floats(allow_nan=False, allow_infinity=False),
    st.sampled_from(["loss={!r}", "a=1, loss: {!r}, b=2", '{{"loss": {!r}}}']),
    st.sampled_from([None, r'loss"?[=:] ?([0-9.]+)', r'loss"?[=:] ?(\S+)']),
)
def test_any_float_survives_being_printed(value, form, regex):
    assert parser(regex=regex).value(form.format(value)) == value


def test_sagemakers_name_for_an_xgboost_metric_works():
    line = "[9]#011train-rmse:0.1#011validation-rmse:0.4"
    assert parser(metric="validation:rmse").value(line) == 0.4


@pytest.mark.parametrize(
    ("regex", "line", "value", "warned"),
    [
        (r"L=([0-9.]+)", "L=0.5", 0.5, False),
        (r"L=([0-9.]+)", "L=1.5e-05", 1.5e-05, True),
        (r"L=([0-9.]+)", "L=-0.5", -0.5, True),
        (r"L=.*?([0-9.]+)", "L=-0.5", -0.5, True),
        (r"L=(\d+)", "L=12.75", 12.75, True),
        (r"L=.*(\d+)", "L=0.125", 0.125, True),
        (r"L-([0-9.]+)", "L-0.5", 0.5, False),
        (r"#011(\S+)$", "score\t0.5", 0.5, False),
        (r"\t(\S+)$", "score#0110.5", 0.5, False),
        (r"A=(\d+)|B=(\d+)", "B=7", 7, False),
        (r"L=(\w*)", "L=abc", None, True),
        (r"L=([0-9.]+)", "other=-1", None, False),
    ],
)
def test_a_regex_that_stops_inside_a_number_is_noticed(regex, line, value, warned):
    warnings = []
    assert parser(warnings, regex=regex).value(line) == value
    assert bool(warnings) == warned


def test_a_regex_for_digits_does_not_hide_a_final_nan():
    assert math.isnan(parser(regex=r"L=([0-9.]+)").value("L=nan"))


def test_the_toolkits_dump_is_not_a_metric():
    dump = [
        "Training Env:",
        '        "loss": 7,',
        'SM_HPS={"loss":7}',
        "Invoking script with the following command:",
        "",
        "/usr/bin/python train.py --loss 7",
    ]
    assert read([*dump, "loss=0.5"]).curve == [(1, 0.5)]


def test_a_step_may_be_on_an_earlier_line():
    log = read(["Epoch 10/30", "loss: 0.5", "Epoch [20/30]", "loss: 0.4"], step="epoch")
    assert log.curve == [(10, 0.5), (20, 0.4)]


def test_after_a_restart_a_repeated_steps_later_value_wins():
    before = [(f"epoch={e} loss={e}", "algo-1", "first") for e in (1, 2, 3)]
    after = [(f"epoch={e} loss={e / 10}", "algo-1", "second") for e in (2, 3, 4)]
    log = read(before + after, step="epoch")
    assert log.curve == [(1, 1), (2, 0.2), (3, 0.3), (4, 0.4)]
    assert log.restarted


def test_a_metric_that_every_host_or_rank_prints_counts_once():
    hosts = [(f"loss={v}", host, host) for v in (3, 2) for host in ("algo-2", "algo-1")]
    ranks = [f"[1,mpirank:{r},algo-{r + 1}]<stdout>:loss={v}" for v in (3, 2) for r in (1, 0)]
    assert read(hosts).curve == read(ranks).curve == [(1, 3), (2, 2)]


def test_a_long_curve_is_thinned_but_keeps_its_ends():
    curve = read(f"loss={n}" for n in range(1, 20_001)).curve
    assert len(curve) <= MAX_POINTS
    assert curve[:2] == [(1, 1), (2, 2)]
    assert curve[-1] == (20_000, 20_000)
    assert all(step == value for step, value in curve)


def test_the_scripts_traceback_is_kept_not_its_launchers():
    start = "Traceback (most recent call last):"
    script = [f"[rank0]: {t}" for t in (start, '  File "train.py", line 3', "KeyError: 'x'")]
    launcher = [start, '  File "torch/distributed/run.py", line 9', "ChildFailedError:"]
    assert read([*script, *["noise"] * 50, *launcher]).traceback[-1] == "KeyError: 'x'"


def test_printed_names_are_found_for_suggestions():
    assert printed_names(["epoch=1 val_loss: 0.5", '{"acc": 1}']) == ["epoch", "val_loss", "acc"]
