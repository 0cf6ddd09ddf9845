"""Tests of `jaxops.install()`."""
