"""Kernels, by platform. Without this package the library is slower and still correct."""
