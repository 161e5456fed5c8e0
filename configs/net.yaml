# The shipped net aligner, first stage: the coarse and the fine regressor. net-tiny.yaml follows.
#   coma train LFW/eyes.csv --config configs/net.yaml
model: net
out: runs/net
set:
  epochs: 32
  steps: 500
  batch: 128
  learning_rate: 0.004
  weight_decay: 0.05
  distillation: 0.5
