"""`python -m benchmarks.programs`."""

import sys

import benchmarks.support.variables  # noqa: F401

# isort: split
from benchmarks.programs.command import main

sys.exit(main())
