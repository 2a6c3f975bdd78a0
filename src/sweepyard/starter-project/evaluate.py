"""Scores a model on held-out data. Runs for the challenger, and again for the champion."""

import io
import os
import tarfile

import joblib
from digits import read_channel


def main():
    with tarfile.open(os.path.join(os.environ["SM_CHANNEL_MODEL"], "model.tar.gz")) as archive:
        member = next(m for m in archive if os.path.basename(m.name) == "model.joblib")
        model = joblib.load(io.BytesIO(archive.extractfile(member).read()))
    accuracy = model.score(*read_channel(os.environ["SM_CHANNEL_TEST"]))
    print(f"accuracy={accuracy:.4f}")


if __name__ == "__main__":
    main()
