name: keras-parameter-server
data:
  channels:
    train: {source: ../data/train.csv, sharded: true}
    validation: ../data/validation.csv
training:
  entry_point: train.py
  framework: tensorflow
  instance_count: 2
  distribution: tf_parameter_server
  hyperparameters: {lr: 0.01}
  environment: {TF_USE_LEGACY_KERAS: "1"}   # Keras 3 cannot fit under this strategy
sweep:
  objective: {metric: accuracy, goal: maximize}
