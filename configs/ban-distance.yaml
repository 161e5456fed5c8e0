# Tables 1 and 2 and Figure 7 of Ban et al., with their 1, 2 and 3 m as face widths:
#   coma compare FACES --config configs/ban-distance.yaml
aligner: [marked, none, edge, haar, mct, net]
recognizer: composite
widths: [53, 28, 13]
boxes: simulated
draws: 3
figures: [pdf]
out: runs/ban-distance
