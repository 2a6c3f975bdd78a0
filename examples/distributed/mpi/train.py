"""Softmax regression with plain MPI: each host sums its rows' gradients, and all add them up."""

import argparse
import os
from pathlib import Path

import numpy as np
from mpi4py import MPI


def load(channel):
    files = sorted(Path(os.environ[f"SM_CHANNEL_{channel}"]).glob("*.csv"))
    table = np.vstack([np.loadtxt(file, delimiter=",", skiprows=1) for file in files])
    return table[:, 0], table[:, 2:], table[:, 1].astype(int)


parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=1.0)
lr = parser.parse_args().lr
world = MPI.COMM_WORLD

ids, x, y = load("TRAIN")
print(f"rows={len(ids)} id_sum={ids.sum():.0f}")
all_rows = world.allreduce(len(y))
weights = np.zeros((64, 10))
for _ in range(100):
    scores = np.exp(x @ weights)
    errors = scores / scores.sum(axis=1, keepdims=True) - np.eye(10)[y]
    weights -= lr * world.allreduce(x.T @ errors) / all_rows

_, x, y = load("VALIDATION")
print(f"weights={np.abs(weights).sum():.6f}")
print(f"accuracy={np.mean((x @ weights).argmax(axis=1) == y)}")
if world.rank == 0:
    np.save(Path(os.environ["SM_MODEL_DIR"], "weights.npy"), weights)
