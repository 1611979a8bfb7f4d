"""Outcome families: one small file each."""
