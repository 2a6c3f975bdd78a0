"""Fits a support vector classifier to handwritten digits.

With a `train` channel it reads the CSV files there, label first, as `sweepyard init` writes
them. With none it uses the copy of the data that scikit-learn ships.
"""

import argparse
import os
from pathlib import Path

import joblib
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC


def load():
    if not (folder := os.environ.get("SM_CHANNEL_TRAIN")):
        return load_digits(return_X_y=True)
    files = sorted(Path(folder).rglob("*.csv"))
    rows = np.vstack([np.loadtxt(file, delimiter=",", skiprows=1) for file in files])
    return rows[:, 1:], rows[:, 0]


def model_fn(model_dir):
    """SageMaker calls this to serve the model."""
    return joblib.load(Path(model_dir, "model.joblib"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--penalty", type=float, default=1.0)
    parser.add_argument("--gamma", type=float, default=1e-3)
    args, _ = parser.parse_known_args()

    pixels, labels = load()
    model = SVC(C=args.penalty, gamma=args.gamma)
    print(f"accuracy={cross_val_score(model, pixels, labels, cv=3).mean()}")
    joblib.dump(model.fit(pixels, labels), Path(os.environ["SM_MODEL_DIR"], "model.joblib"))
