"""Reads a channel's CSV files: a header, then a label and 64 pixels in each row."""

from pathlib import Path

import numpy as np


def read_channel(folder):
    files = sorted(Path(folder).glob("*.csv"))
    rows = np.vstack([np.loadtxt(file, delimiter=",", skiprows=1, ndmin=2) for file in files])
    return rows[:, 1:], rows[:, 0].astype(int)
