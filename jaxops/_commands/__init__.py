"""The commands of `python -m jaxops`."""
