"""XGBoost on several hosts: they sum their histograms, so all build the same trees."""

import argparse
import json
import os
import socket
from pathlib import Path

import numpy as np
import xgboost
from xgboost.collective import CommunicatorContext
from xgboost.tracker import RabitTracker


def load(channel):
    files = sorted(Path(os.environ[f"SM_CHANNEL_{channel}"]).glob("*.csv"))
    table = np.vstack([np.loadtxt(file, delimiter=",", skiprows=1) for file in files])
    return table[:, 0], table[:, 2:], table[:, 1]


parser = argparse.ArgumentParser()
parser.add_argument("--rounds", type=int, default=20)
rounds = parser.parse_args().rounds
hosts = json.loads(os.environ["SM_HOSTS"])
rank = hosts.index(os.environ["SM_CURRENT_HOST"])
address, port = socket.gethostbyname(hosts[0]), 9099

if rank == 0:
    tracker = RabitTracker(len(hosts), address, port, sortby="task")
    tracker.start()

ids, x, y = load("TRAIN")
print(f"rows={len(ids)} id_sum={ids.sum():.0f}")
with CommunicatorContext(
    dmlc_tracker_uri=address, dmlc_tracker_port=port, dmlc_task_id=str(rank), dmlc_retry=15
):
    settings = {"objective": "multi:softmax", "num_class": 10, "max_depth": 4}
    model = xgboost.train(settings, xgboost.DMatrix(x, y), rounds)

_, x, y = load("VALIDATION")
print(f"accuracy={np.mean(model.predict(xgboost.DMatrix(x)) == y)}")
if rank == 0:
    model.save_model(Path(os.environ["SM_MODEL_DIR"], "model.json"))
    tracker.wait_for()
