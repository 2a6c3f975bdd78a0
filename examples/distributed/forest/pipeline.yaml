name: forest
data:
  channels:
    train: {source: ../data/train.csv, sharded: true}
    validation: ../data/validation.csv
training:
  entry_point: train.py
  framework: sklearn
  instance_count: 2
  distribution: custom
  hyperparameters: {trees: 100}
sweep:
  objective: {metric: accuracy, goal: maximize}
