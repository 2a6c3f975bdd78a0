"""Writes data/train.csv and data/validation.csv for the examples: id, label, then 64 pixels.

These are scikit-learn's handwritten digits, by E. Alpaydin and C. Kaynak (UCI, CC BY 4.0).
"""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

pixels, labels = load_digits(return_X_y=True)
order = np.random.default_rng(0).permutation(len(labels))
table = np.column_stack([np.arange(len(labels)), labels[order], pixels[order] / 16])
header = ",".join(["id", "label", *(f"pixel{number}" for number in range(64))])
folder = Path(__file__).parent / "data"
folder.mkdir(exist_ok=True)
for name, rows in (("train", table[:1400]), ("validation", table[1400:])):
    np.savetxt(folder / f"{name}.csv", rows, fmt="%g", delimiter=",", header=header, comments="")
