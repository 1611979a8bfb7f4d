"""Published Monte Carlo studies: their designs, estimators and tables."""
