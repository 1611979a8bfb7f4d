"""The estimator protocol and its one driver: compilation, batches, devices and progress."""
