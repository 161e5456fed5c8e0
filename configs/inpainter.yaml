# The network that paints over sunglasses, scarves and masks in a gallery's photos. It needs colour faces.
#   coma train WEB/faces.csv --config configs/inpainter.yaml
model: inpainter
out: runs/inpainter
set:
  epochs: 20
  steps: 1000
  batch: 48
  learning_rate: 0.006
