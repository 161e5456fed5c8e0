# Audit, harden, audit again and export. PHOTOS need no names; FACES are named, and show other people.
#   coma sweep FACES --recognizer model.onnx --widths 28 13 --out runs/before
#   coma harden PHOTOS --recognizer model.onnx --config configs/harden.yaml
#   coma sweep FACES --recognizer runs/hardened.onnx --recognizer runs/hardened.onnx+matched --widths 28 13 --out runs/after
#   coma report runs/before runs/after
#   coma export net --out runs/net.onnx
minutes: 30
out: runs/hardened.onnx
