"""An ordinary SageMaker training script: arguments in, metrics printed, a model saved."""

import argparse
import os

import joblib
from digits import read_channel
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--lr", type=float, default=0.001)
    parser.add_argument("--hidden", type=int, default=64)
    parser.add_argument("--activation", default="relu")
    args = parser.parse_args()

    pixels, labels = read_channel(os.environ["SM_CHANNEL_TRAIN"])
    validation = read_channel(os.environ["SM_CHANNEL_VALIDATION"])
    scaler = MaxAbsScaler().fit(pixels)
    network = MLPClassifier(
        hidden_layer_sizes=(args.hidden,),
        activation=args.activation,
        learning_rate_init=args.lr,
        batch_size=32,
        random_state=0,
    )
    model = make_pipeline(scaler, network)

    for epoch in range(1, args.epochs + 1):
        network.partial_fit(scaler.transform(pixels), labels, classes=list(range(10)))
        accuracy = model.score(*validation)
        print(f"epoch={epoch} loss={network.loss_:.4f} accuracy={accuracy:.4f}", flush=True)

    joblib.dump(model, os.path.join(os.environ["SM_MODEL_DIR"], "model.joblib"))


if __name__ == "__main__":
    main()
