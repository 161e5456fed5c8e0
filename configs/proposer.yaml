# The shipped detector's proposer.
#   coma train LFW/five_marks.csv --more-faces WEB/faces.csv --config configs/proposer.yaml
model: proposer
out: runs/proposer
clutter: 6000
set:
  epochs: 14
  steps: 1000
  batch: 4
  learning_rate: 0.004
  weight_decay: 0.02
