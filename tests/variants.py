"""Sweeps over every op in several variants, of which CI runs one for each op."""

import zlib

import pytest


def pair_with_variants(specs, variants):
    """Test parameters for every spec in every variant. All but one variant of each spec are marked `exhaustive`."""
    return [
        pytest.param(
            spec,
            variant,
            id=f"{spec.name}-{variant}",
            marks=() if index == zlib.crc32(spec.name.encode()) % len(variants) else pytest.mark.exhaustive,
        )
        for spec in specs
        for index, variant in enumerate(variants)
    ]
