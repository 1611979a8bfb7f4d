"""Principal stratification: who is who, and the mixture model over them."""
