versions:
  coma_torch: 0.1.0
  python: 3.11.7
  torch: 2.14.1
  kornia: 0.10.0
  numpy: 2.4.6
  pillow: 13.1.0
