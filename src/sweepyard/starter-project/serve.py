"""The hooks that SageMaker's scikit-learn inference image calls."""

import os

import joblib


def model_fn(model_dir):
    return joblib.load(os.path.join(model_dir, "model.joblib"))


def predict_fn(pixels, model):
    # The image decodes a request of one CSV row as a flat array.
    return model.predict(pixels.reshape(-1, 64))
