# Table 3 of Shan et al., for holders of FERET and its 1,002-image training list:
#   coma sweep FERET/coords.3368 --images FERET/images --train-list FERET/training.names --config configs/shan-feret.yaml
# feret_fa.names (the gallery) and feret_fb.names (the probes) are read from beside the coordinates.
# Any other FACES with a split works too.
recognizer: [fisherface, e-fisherface]
template: shan
components: 400
range: 4
step: 1
sigma: 1
figures: [pdf]
out: runs/shan-feret
