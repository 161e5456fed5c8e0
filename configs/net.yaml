# The shipped net aligner, first stage: the coarse and the fine regressor. net-tiny.yaml follows.
#   coma train LFW/five_marks.csv --more-faces WEB/faces.csv --config configs/net.yaml
model: net
out: runs/net
set:
  epochs: 30
  steps: 900
  batch: 128
  learning_rate: 0.004
  weight_decay: 0.05
  distillation: 0.5
