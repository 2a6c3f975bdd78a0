import os
import runpy
import subprocess
import sys
import tarfile

import numpy as np

from sweepyard.starter import FILES, demo_pipeline


def test_init_writes_a_project_that_plans_without_warnings(cli, tmp_path):
    written = cli("init", tmp_path / "new", "--json").json
    assert all(map(os.path.isfile, written["files"]))
    planned = cli("plan", written["pipeline"], "--json")
    assert (planned.status, planned.json["warnings"]) == (0, [])


def test_init_never_overwrites(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text("mine")
    outcome = cli("init")
    assert outcome.status == 2
    assert "would overwrite train.py" in outcome.err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"train.py": "mine"}


def test_writing_the_demo_again_mends_it_and_touches_nothing_else(tmp_path):
    demo_pipeline(tmp_path)
    before = {name: (tmp_path / name).read_bytes() for name in FILES}
    written_at = (tmp_path / "data/train.csv").stat().st_mtime_ns
    (tmp_path / "train.py").write_text("broken")
    (tmp_path / "data/test.csv").unlink()
    demo_pipeline(tmp_path)
    assert {name: (tmp_path / name).read_bytes() for name in FILES} == before
    assert (tmp_path / "data/train.csv").stat().st_mtime_ns == written_at


def test_the_scripts_train_evaluate_and_serve_without_sweepyard(tmp_path):
    demo_pipeline(tmp_path)
    folders = {"SM_MODEL_DIR": str(tmp_path), "SM_CHANNEL_MODEL": str(tmp_path)}
    for name in ("train", "validation", "test"):
        (tmp_path / name).mkdir()
        (tmp_path / f"data/{name}.csv").rename(tmp_path / name / "rows.csv")
        folders[f"SM_CHANNEL_{name.upper()}"] = str(tmp_path / name)

    def accuracies(script, *arguments):
        command = [sys.executable, "-W", "error", tmp_path / script, *arguments]
        lines = subprocess.check_output(command, env=os.environ | folders, text=True).splitlines()
        return [float(line.rpartition("accuracy=")[2]) for line in lines]

    curve = accuracies("train.py", "--epochs", "4", "--lr", "0.005")
    assert len(curve) == 4
    assert curve[0] < curve[-1] > 0.9
    with tarfile.open(tmp_path / "model.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "model.joblib", "./model.joblib")
    assert accuracies("evaluate.py")[0] > 0.9

    serving = runpy.run_path(str(tmp_path / "serve.py"))
    label, *pixels = np.loadtxt(tmp_path / "train/rows.csv", delimiter=",", skiprows=1)[0]
    assert list(serving["predict_fn"](np.array(pixels), serving["model_fn"](tmp_path))) == [label]
