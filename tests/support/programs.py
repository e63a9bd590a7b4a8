"""The other programs that tests run."""

import importlib
import os
import shutil
import subprocess
import sys
import textwrap

import pytest

from tests.support.graphs import ROOT


def missing(what):
    (pytest.fail if os.environ.get("NNCC_TESTS_MAY_NOT_SKIP") else pytest.skip)(f"{what} is not installed")


def program(name):
    return shutil.which(name) or missing(name)


def module(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        return missing(name)


def execute(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, check=True, timeout=300, **options).stdout


def with_armnn(source, folder):
    """The program that a C++ file compiles to."""
    try:
        execute(program("g++"), "-std=c++17", source, "-o", folder / source.stem, "-larmnnSerializer", "-larmnn")
    except subprocess.CalledProcessError:
        missing("Arm NN")
    return folder / source.stem


def python(script, **environment):
    """What a script prints in a new process."""
    command = [sys.executable, "-c", textwrap.dedent(script)]
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=ROOT, env=variables)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    return done.stdout.strip()


def nncc_command(*arguments, status=0, **options):
    done = subprocess.run(
        [sys.executable, "-m", "nncc", *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=300,
        cwd=ROOT,
        **options,
    )
    assert "Traceback" not in done.stderr
    assert done.returncode == status, done.stderr
    return done


def in_onnxruntime(model, feeds):
    runtime = module("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.add_session_config_entry("session.x64quantprecision", "1")  # its byte products saturate without VNNI
    session = runtime.InferenceSession(model.SerializeToString() if hasattr(model, "graph") else model, options)
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feeds), strict=True))
