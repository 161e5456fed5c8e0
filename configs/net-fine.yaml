# The shipped net aligner, last stage: the fine regressor goes on alone. Run net-tiny.yaml first.
#   coma train LFW/five_marks.csv --more-faces WEB/faces.csv --config configs/net-fine.yaml
model: net-fine
out: runs/net-fine
set:
  start: runs/net-tiny/model.safetensors
  epochs: 20
  steps: 1000
  batch: 64
  learning_rate: 0.0012
  distillation: 0.2
