# The shipped weights of gabor and robust. FACES needs people with two images or more.
#   coma train LFW/feret_shaped.csv --config configs/gabor.yaml
model: gabor
out: runs/gabor
