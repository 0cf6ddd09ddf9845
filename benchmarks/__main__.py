"""`python -m benchmarks`."""

import sys

import benchmarks.support.variables  # noqa: F401

# isort: split
from benchmarks.support.command import main

sys.exit(main())
