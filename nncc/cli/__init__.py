"""The `nncc` command: one file per subcommand, which parses and prints. Each imports its work only when it runs."""

import contextlib
import io
import os
import signal
import sys
import warnings
from typing import Annotated, Any

import typer

from nncc import NnccError, __version__
from nncc.cli import bench, build, cache, compile, diff, inspect, quantize, run
from nncc.cli.options import complain

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (compile, quantize, run, inspect, diff, bench, build, cache):
    _name = _command.__name__.removeprefix("nncc.cli.")
    app.command(_name)(_command.command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"nncc {__version__}")
        raise typer.Exit


_VersionOption = Annotated[
    bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
]


@app.callback()
def _options(version: _VersionOption = False) -> None:
    """Compile, run, convert and compare Caffe, ONNX, TFLite, FFmpeg and Arm NN models."""


def main() -> None:
    """A fault is one message and exit status 1; wrong usage is 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.showwarning = _show_warning
    signal.signal(signal.SIGTERM, _leave)
    try:
        try:
            app(prog_name="nncc")
        finally:
            sys.stdout.flush()
    except (NnccError, MemoryError, OSError) as error:
        if isinstance(error, OSError):
            _discard_stdout()
        if not isinstance(error, BrokenPipeError):
            complain(str(error) or "out of memory")
        is_diff = sys.argv[1:2] == ["diff"]
        sys.exit(2 if is_diff else 1)  # from diff, 1 means that the models differ


def _leave(number: int, frame: object) -> None:
    """By an exception, as for Ctrl-C, so that drafts are removed and workers stopped."""
    sys.exit(128 + number)


def _discard_stdout() -> None:
    """Python would flush again on its way out, and print a traceback."""
    with contextlib.suppress(OSError):
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, sys.stdout.fileno())


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    print(f"nncc: warning: {message}", file=sys.stderr)
