"""Choosing and testing a window in which a cutoff acts like randomisation."""
