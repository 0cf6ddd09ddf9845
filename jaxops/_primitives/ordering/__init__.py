"""Sorting, selection and order statistics."""
