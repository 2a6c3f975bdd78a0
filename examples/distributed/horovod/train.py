"""Horovod with PyTorch, started by mpirun with one process for each GPU."""

import argparse
import os
from pathlib import Path

import horovod.torch as hvd
import numpy as np
import torch
from torch import nn


def load(channel):
    files = sorted(Path(os.environ[f"SM_CHANNEL_{channel}"]).glob("*.csv"))
    table = np.vstack([np.loadtxt(file, delimiter=",", skiprows=1) for file in files])
    table = torch.tensor(table, dtype=torch.float32, device=device)
    return table[:, 0], table[:, 2:], table[:, 1].long()


parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.01)
lr = parser.parse_args().lr
hvd.init()
device = f"cuda:{hvd.local_rank()}" if torch.cuda.is_available() else "cpu"

# The channel is already this host's part, so only the host's own processes divide it further.
per_host = max(int(os.environ["SM_NUM_GPUS"]), 1)
ids, x, y = (column[hvd.rank() % per_host :: per_host] for column in load("TRAIN"))
print(f"rows={len(ids)} id_sum={ids.sum():.0f}")
network = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10)).to(device)
hvd.broadcast_parameters(network.state_dict(), root_rank=0)
optimizer = hvd.DistributedOptimizer(
    torch.optim.Adam(network.parameters(), lr), network.named_parameters()
)
for _ in range(150):
    batch = torch.randint(len(y), (64,))
    optimizer.zero_grad()
    nn.functional.cross_entropy(network(x[batch]), y[batch]).backward()
    optimizer.step()

_, x, y = load("VALIDATION")
print(f"weights={sum(weight.sum() for weight in network.parameters()):.6f}")
print(f"accuracy={(network(x).argmax(1) == y).float().mean()}")
if hvd.rank() == 0:
    torch.save(network.state_dict(), Path(os.environ["SM_MODEL_DIR"], "model.pt"))
