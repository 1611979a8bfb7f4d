"""Balance across the cutoff of a regression discontinuity."""
