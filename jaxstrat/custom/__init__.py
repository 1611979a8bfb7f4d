"""Users' own NumPyro models, on the shared driver and result type."""
