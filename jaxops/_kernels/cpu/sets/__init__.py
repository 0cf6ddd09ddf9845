"""Distinct values and set membership."""
