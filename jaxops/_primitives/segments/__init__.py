"""Reductions and counts by segment."""
