# The shipped detector's cascade.
#   coma train LFW/eyes.csv --config configs/cascade.yaml
model: cascade
out: runs/cascade
set:
  stages: 4
  positives: 60000
  negatives: 100000
  rounds: 800
  recall: 0.97
