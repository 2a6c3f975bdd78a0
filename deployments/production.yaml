# The full sweep on SageMaker. Name your own data and stack before you deploy it.
name: digits-production

data:
  channels:
    train:
      source: s3://amzn-s3-demo-bucket/digits/train/
      content_type: text/csv
      expectations:
        - type: expect_column_values_to_be_between
          kwargs: {column: label, min_value: 0, max_value: 9}

training:
  entry_point: digits/train.py
  max_runtime_s: 900

sweep:
  objective: {metric: accuracy, goal: maximize}
  space:
    penalty: {low: 0.1, high: 100, log: true}
    gamma: {low: 1e-5, high: 1e-1, log: true}
  max_trials: 32
  warm_start: true
  budget_usd: 5

registry:
  approval: manual
  inference: {entry_point: digits/train.py}

schedule: {cron: "0 3 * * 1", timezone: UTC}

aws: {stack: sweepyard}
