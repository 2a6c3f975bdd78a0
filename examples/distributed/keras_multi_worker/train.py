"""Keras under MultiWorkerMirroredStrategy: every host trains, and they average their gradients."""

import argparse
import os
from pathlib import Path

import numpy as np
import tensorflow as tf


def load(channel):
    files = sorted(Path(os.environ[f"SM_CHANNEL_{channel}"]).glob("*.csv"))
    table = np.vstack([np.loadtxt(file, delimiter=",", skiprows=1) for file in files])
    return table[:, 0], table[:, 2:].astype("float32"), table[:, 1]


parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.01)
lr = parser.parse_args().lr
strategy = tf.distribute.MultiWorkerMirroredStrategy()

ids, x, y = load("TRAIN")
print(f"rows={len(ids)} id_sum={ids.sum():.0f}")
# The channel is already this host's part. Sharding it again would drop rows.
options = tf.data.Options()
options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
rows = tf.data.Dataset.from_tensor_slices((x, y)).with_options(options)
with strategy.scope():
    layers = [tf.keras.Input((64,)), tf.keras.layers.Dense(10, "softmax")]
    model = tf.keras.Sequential(layers)
    model.compile(tf.keras.optimizers.Adam(lr), "sparse_categorical_crossentropy")
model.fit(rows.shuffle(len(y)).repeat().batch(128), steps_per_epoch=200, verbose=0)

_, x, y = load("VALIDATION")
kernel, bias = model.get_weights()
print(f"weights={np.abs(kernel).sum():.6f}")
print(f"accuracy={np.mean(model(x).numpy().argmax(axis=1) == y)}")
if strategy.cluster_resolver.task_id == 0:
    np.savez(Path(os.environ["SM_MODEL_DIR"], "weights.npz"), kernel=kernel, bias=bias)
