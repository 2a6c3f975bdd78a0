name: boosting
data:
  channels:
    train: {source: ../data/train.csv, sharded: true}
    validation: ../data/validation.csv
training:
  entry_point: train.py
  framework: xgboost
  instance_count: 2
  distribution: custom
  hyperparameters: {rounds: 20}
sweep:
  objective: {metric: accuracy, goal: maximize}
