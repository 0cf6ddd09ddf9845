"""Splitting and slicing."""
