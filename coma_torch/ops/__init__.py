"""The maths of census codes, boosting, subspaces and Gabor features: tensors in, tensors out."""
