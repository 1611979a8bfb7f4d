"""Other samplers, each given its best set-up for the same posterior."""
