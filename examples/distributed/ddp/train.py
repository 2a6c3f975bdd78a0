"""PyTorch DistributedDataParallel, started by torchrun with one process for each GPU."""

import argparse
import os
from pathlib import Path

import numpy as np
import torch
from torch import distributed, nn


def load(channel):
    files = sorted(Path(os.environ[f"SM_CHANNEL_{channel}"]).glob("*.csv"))
    table = np.vstack([np.loadtxt(file, delimiter=",", skiprows=1) for file in files])
    table = torch.tensor(table, dtype=torch.float32, device=device)
    return table[:, 0], table[:, 2:], table[:, 1].long()


parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.01)
lr = parser.parse_args().lr
local_rank, local_size = int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"])
device = f"cuda:{local_rank}" if torch.cuda.is_available() else "cpu"
distributed.init_process_group("gloo" if device == "cpu" else "nccl")

# The channel is already this host's part, so only the host's own processes divide it further.
ids, x, y = (column[local_rank::local_size] for column in load("TRAIN"))
print(f"rows={len(ids)} id_sum={ids.sum():.0f}")
network = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10)).to(device)
parallel = nn.parallel.DistributedDataParallel(network)
optimizer = torch.optim.Adam(parallel.parameters(), lr)
for _ in range(150):  # the same number of steps everywhere, even if the parts differ in length
    batch = torch.randint(len(y), (64,))
    optimizer.zero_grad()
    nn.functional.cross_entropy(parallel(x[batch]), y[batch]).backward()
    optimizer.step()

_, x, y = load("VALIDATION")
print(f"weights={sum(weight.sum() for weight in network.parameters()):.6f}")
print(f"accuracy={(network(x).argmax(1) == y).float().mean()}")
if distributed.get_rank() == 0:
    torch.save(network.state_dict(), Path(os.environ["SM_MODEL_DIR"], "model.pt"))
distributed.destroy_process_group()
