"""Run a script after `jaxops.install()`. With no argument, time five ops beside stock JAX and NumPy."""

import argparse
import os
import runpy
import sys

import jaxops


def _run_script(path: str, arguments: list[str]) -> None:
    """Give the script the `sys.argv` and `sys.path` that `python SCRIPT` does."""
    sys.argv = [path, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    jaxops.install()
    runpy.run_path(path, run_name="__main__")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m jaxops", description=__doc__)
    parser.add_argument("--precompile", action="store_true", help="fill the kernel cache, as for a container image")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="SCRIPT [ARGS]", help="a Python file to run")
    options = parser.parse_args()
    if options.precompile:
        if options.command:
            parser.error(f"--precompile takes no script, got {options.command[0]!r}. Run the two commands in turn.")
        from jaxops._commands.precompile import precompile_kernels

        precompile_kernels()
    elif options.command:
        path, *arguments = options.command
        if not os.path.exists(path):
            parser.error(f"the script {path!r} does not exist. Give the path of a Python file.")
        _run_script(path, arguments)
    else:
        from jaxops._commands.demonstration import run_demonstration

        run_demonstration()


if __name__ == "__main__":
    main()
