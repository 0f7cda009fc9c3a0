"""What the operators of PyTorch and JAX share. Nothing here imports either.

A call's arguments are a *tree* and its *leaves*: the arrays, ints and floats in them. An `Operation` is a
program from leaves to a tuple of new arrays, and makes those for its own derivatives and batches.
"""
