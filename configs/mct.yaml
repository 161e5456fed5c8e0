# The shipped mct aligner: Real-AdaBoost on degraded faces, then tuning by gradient.
#   coma train LFW/eyes.csv --config configs/mct.yaml
model: mct
out: runs/mct
set:
  positives: 10000
  negatives: 50000
  locations: 1000
  rounds: 1500
  rule: real
  per_pass: 32
  degraded: true
  tuning_epochs: 10
  steps: 500
