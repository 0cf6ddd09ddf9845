"""Prefix reductions along an axis."""
