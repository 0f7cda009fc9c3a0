"""Four layers as PyTorch operators: the forward pass and the generated backward one."""
