"""Latent-index models: an outcome and some probit equations, with jointly normal errors."""
