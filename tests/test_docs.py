"""The manual's examples run, and its generated page is current."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys

import pytest

from nncc.ir.text.parser import parse
from tests.support.graphs import DIGITS, ROOT
from tests.support.programs import execute, program

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    shutil.copytree(DIGITS, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(ROOT if page.name == "README.md" else tmp_path)
    text, names = page.read_text(), {}
    for language, code in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text):
        if language == "python":
            exec(code, names)
        elif language == "ir":
            assert parse(code).outputs
        for line in code.splitlines() if language == "console" else ():
            assert (
                subprocess.run([sys.executable, "-m", *shlex.split(line)[1:]], capture_output=True).returncode == 0
            ), line
    for link in re.findall(r'(?:\]\(|src=")([\w./]+)', text):
        assert (page.parent / link).exists()


def test_the_operators_page_is_current():
    generator = runpy.run_path(str(ROOT / "tools/operators_page.py"))
    assert generator["PAGE"].read_text() == generator["page"](), "run python tools/operators_page.py"


def test_the_device_example_reads_its_digit(tmp_path):
    settings = f"OUT={tmp_path}", f"NNCC={sys.executable} -m nncc", f"PYTHON={sys.executable}"
    printed = execute(program("make"), "-s", "-C", ROOT / "examples/device", *settings)
    assert printed.splitlines()[-1].startswith(b"3\t")
