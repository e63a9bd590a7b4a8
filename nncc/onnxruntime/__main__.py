"""Runs a script or a module with nncc in the place of ONNX Runtime.

usage: python -m nncc.onnxruntime SCRIPT [ARGUMENT ...]
       python -m nncc.onnxruntime -m MODULE [ARGUMENT ...]"""

import importlib.util
import runpy
import sys
from pathlib import Path
from typing import NoReturn

from nncc.errors import quoted
from nncc.onnxruntime import install

_BAD_USAGE = 2


def main(arguments: list[str]) -> None:
    match arguments:
        case ["-h" | "--help"]:
            print(__doc__)
        case ["-m", module, *rest]:
            _run_module(module, rest)
        case [script, *rest] if not script.startswith("-"):
            _run_script(script, rest)
        case _:
            _refuse("name a script, or a module after -m")


def _run_script(script: str, arguments: list[str]) -> None:
    if not Path(script).exists():
        _refuse(f"there is no script {quoted(script)}")
    if not sys.flags.safe_path:
        sys.path[0] = str(Path(script).resolve().parent)  # as `python SCRIPT` has it
    sys.argv = [script, *arguments]
    install()
    runpy.run_path(script, run_name="__main__")


def _run_module(module: str, arguments: list[str]) -> None:
    package = module.partition(".")[0]
    if not package or importlib.util.find_spec(package) is None:
        _refuse(f"there is no module {quoted(module)}")
    sys.argv = [module, *arguments]
    install()
    runpy.run_module(module, run_name="__main__", alter_sys=True)


def _refuse(reason: str) -> NoReturn:
    print(f"error: {reason}; see --help", file=sys.stderr)
    sys.exit(_BAD_USAGE)


if __name__ == "__main__":
    main(sys.argv[1:])
