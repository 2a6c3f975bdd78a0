"""A random forest grown in parts: each host grows some trees on its rows, and one merges them."""

import argparse
import json
import os
import time
from multiprocessing.connection import Client, Listener
from pathlib import Path

import joblib
import numpy as np
from sklearn.ensemble import RandomForestClassifier


def load(channel):
    files = sorted(Path(os.environ[f"SM_CHANNEL_{channel}"]).glob("*.csv"))
    table = np.vstack([np.loadtxt(file, delimiter=",", skiprows=1) for file in files])
    return table[:, 0], table[:, 2:], table[:, 1]


parser = argparse.ArgumentParser()
parser.add_argument("--trees", type=int, default=100)
trees = parser.parse_args().trees
hosts = json.loads(os.environ["SM_HOSTS"])
rank = hosts.index(os.environ["SM_CURRENT_HOST"])
leader, key = (hosts[0], 9099), os.environ["TRAINING_JOB_NAME"].encode()

ids, x, y = load("TRAIN")
print(f"rows={len(ids)} id_sum={ids.sum():.0f}")
share = len(range(rank, trees, len(hosts)))
forest = RandomForestClassifier(share, random_state=rank).fit(x, y)

if rank > 0:
    while True:
        try:
            with Client(leader, authkey=key) as connection:
                connection.send(forest)
            break
        except ConnectionRefusedError:  # the first host is still growing its own trees
            time.sleep(0.1)
else:
    with Listener(leader, backlog=len(hosts), authkey=key) as listener:
        for _ in hosts[1:]:
            part = listener.accept().recv()
            if not np.array_equal(part.classes_, forest.classes_):
                raise ValueError("the hosts saw different classes; shuffle the rows")
            forest.estimators_ += part.estimators_
    forest.n_estimators = len(forest.estimators_)
    _, x, y = load("VALIDATION")
    print(f"trees={forest.n_estimators} accuracy={forest.score(x, y)}")
    joblib.dump(forest, Path(os.environ["SM_MODEL_DIR"], "model.joblib"))
