"""One spec for each op, collected from the list `SPECS` of every family's `*specs.py`."""

import importlib
import pathlib

SPECS = [
    spec
    for path in sorted(pathlib.Path(__file__).parent.glob("*/*specs.py"))
    for spec in importlib.import_module(f"tests.{path.parent.name}.{path.stem}").SPECS
]
SPECS_BY_NAME = {spec.name: spec for spec in SPECS}
