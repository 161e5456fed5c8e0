# The shipped net aligner, second stage: the regressor for tiny faces. Run net.yaml and cascade.yaml first.
#   coma train LFW/eyes.csv --config configs/net-tiny.yaml
model: net-tiny
out: runs/net-tiny
set:
  start: runs/net/model.safetensors
  cascade: runs/cascade/model.safetensors
  epochs: 28
  steps: 500
  batch: 144
  learning_rate: 0.003
  distillation: 0.8
  mining_shots: 48
