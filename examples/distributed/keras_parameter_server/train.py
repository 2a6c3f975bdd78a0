"""Keras under ParameterServerStrategy.

The script runs once for each role in TF_CONFIG. Each host has a `worker` and a `ps`, which only
serve; the `chief` on the first host tells them what to do.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import tensorflow as tf


def load(channel):
    files = sorted(Path(os.environ[f"SM_CHANNEL_{channel}"]).glob("*.csv"))
    table = np.vstack([np.loadtxt(file, delimiter=",", skiprows=1) for file in files])
    return table[:, 0], table[:, 2:].astype("float32"), table[:, 1]


def batches(_context):
    """Made of TensorFlow operations, so that each worker reads its own host's files."""
    files = tf.data.Dataset.list_files(os.environ["SM_CHANNEL_TRAIN"] + "/*.csv")
    lines = files.flat_map(lambda file: tf.data.TextLineDataset(file).skip(1))
    rows = lines.map(lambda line: tf.strings.to_number(tf.strings.split(line, ","))).cache()
    return rows.shuffle(1000).repeat().batch(64).map(lambda table: (table[:, 2:], table[:, 1]))


parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.01)
lr = parser.parse_args().lr
cluster = tf.distribute.cluster_resolver.TFConfigClusterResolver()

if cluster.task_type == "worker":
    ids, _, _ = load("TRAIN")
    print(f"rows={len(ids)} id_sum={ids.sum():.0f}")
if cluster.task_type != "chief":
    tf.distribute.Server(cluster.cluster_spec(), cluster.task_type, cluster.task_id).join()

strategy = tf.distribute.ParameterServerStrategy(cluster)
with strategy.scope():
    layers = [tf.keras.Input((64,)), tf.keras.layers.Dense(10, "softmax")]
    model = tf.keras.Sequential(layers)
    model.compile(tf.keras.optimizers.Adam(lr), "sparse_categorical_crossentropy")
model.fit(tf.keras.utils.experimental.DatasetCreator(batches), steps_per_epoch=300, verbose=0)

_, x, y = load("VALIDATION")
kernel, bias = model.get_weights()
print(f"accuracy={np.mean((x @ kernel + bias).argmax(axis=1) == y)}")
np.savez(Path(os.environ["SM_MODEL_DIR"], "weights.npz"), kernel=kernel, bias=bias)
