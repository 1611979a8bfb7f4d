"""A GPU beside two CPU cores and beside NumPyro: `python -m bench.gpu`."""
