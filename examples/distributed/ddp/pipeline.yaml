name: ddp
data:
  channels:
    train: {source: ../data/train.csv, sharded: true}
    validation: ../data/validation.csv
training:
  entry_point: train.py
  framework: pytorch
  instance_count: 2
  distribution: torch
  hyperparameters: {lr: 0.01}
sweep:
  objective: {metric: accuracy, goal: maximize}
