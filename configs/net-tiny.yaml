# The shipped net aligner, second stage: the regressor for tiny faces. Run net.yaml and proposer.yaml first.
#   coma train LFW/five_marks.csv --more-faces WEB/faces.csv --config configs/net-tiny.yaml
model: net-tiny
out: runs/net-tiny
clutter: 6000
set:
  start: runs/net/model.safetensors
  proposer: runs/proposer/model.safetensors
  epochs: 28
  steps: 1000
  batch: 144
  learning_rate: 0.003
  distillation: 0.6
  mining_shots: 60
