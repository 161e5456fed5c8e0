# Ban et al.'s plain recipe: the discrete rule on sharp faces, and the best window of the exhaustive search.
#   coma train LFW/eyes.csv --config configs/mct-paper.yaml
model: mct
out: runs/mct-paper
set:
  positives: 10000
  negatives: 50000
  locations: 1000
  rounds: 1500
  rule: discrete
  per_pass: 1
  degraded: false
  tuning_epochs: 0
  search: paper
