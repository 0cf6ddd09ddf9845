"""Running a script in a new Python process."""

import os
import pathlib
import shutil
import subprocess
import sys
import textwrap

import jaxops


def run_script(*parts, python=sys.executable, environment=None, **options):
    """Run the dedented parts as one script, assert that it succeeds, and return the completed process.

    `environment` overrides variables, and None as a value removes one.
    """
    variables = {name: str(value) for name, value in (os.environ | (environment or {})).items() if value is not None}
    command = [python, "-c", "\n".join(map(textwrap.dedent, parts))]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300, env=variables, **options)
    assert process.returncode == 0, process.stderr
    return process


def copy_package(directory, *ignored):
    """Copy jaxops into `directory`, so that a script with that working directory imports the copy."""
    patterns = shutil.ignore_patterns("__pycache__", *ignored)
    return shutil.copytree(pathlib.Path(jaxops.__file__).parent, directory / "jaxops", ignore=patterns)
