import json
import subprocess
import sys

import pytest

import nncc
from tests.cli.test_commands import NET, PROTOTXT, WEIGHTS
from tests.support.graphs import DIGITS
from tests.support.programs import module, nncc_command


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "pictures"
    (root / "inner").mkdir(parents=True)
    seven = (DIGITS / "seven.png").read_bytes()
    for number in range(150):
        parent = root / "inner" if number % 2 else root
        (parent / f"{number:03}.PNG").write_bytes(seven)
    (root / "broken.jpg").write_bytes(b"\xff\xd8\xff no picture")
    (root / "notes.txt").write_text("not a picture, and no fault")
    return root


def assert_complete(path):
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    assert len(rows) == len({row["path"] for row in rows}) == 150
    assert {row["top"][0]["class"] for row in rows} == {7}


def test_a_broken_picture_loses_no_row_and_a_cut_off_run_resumes(folder, tmp_path):
    rows = tmp_path / "rows.jsonl"
    command = ["run", *NET, folder, "--top", 2, "-o", rows]
    assert "broken.jpg" in nncc_command(*command, status=1).stderr
    whole = rows.read_bytes()
    rows.write_bytes(whole[: len(whole) // 3 + 5])
    assert "already there" in nncc_command(*command, "--resume", status=1).stderr
    assert rows.read_bytes() == whole
    assert_complete(rows)


def test_local_workers(folder, tmp_path):
    module("distributed")
    rows = tmp_path / "rows.jsonl"
    nncc_command("run", *NET, folder, "--top", 1, "-o", rows, "--workers", 2, status=1)
    assert_complete(rows)


def start_worker(scheduler):
    options = ["--host", "127.0.0.1", "--nthreads", "1", "--no-nanny", "--no-dashboard"]
    command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler, *options]
    return subprocess.Popen(command, stderr=subprocess.DEVNULL)


def test_a_killed_worker_loses_no_row(folder, tmp_path):
    distributed = module("distributed")
    model = nncc.compile(PROTOTXT, weights=WEIGHTS, threads=1)
    rows = tmp_path / "rows.jsonl"
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster:
        scheduler = cluster.scheduler_address
        workers = [start_worker(scheduler) for _ in range(2)]

        def kill_one_midway(state, failure):
            if state.written == 10:
                workers[0].kill()

        try:
            with distributed.Client(cluster) as client:
                client.wait_for_workers(2, 120)
            result = nncc.run_folder(model, folder, rows, top=1, scheduler=scheduler, on_picture=kill_one_midway)
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert (result.written, result.failed) == (150, 1)
    assert_complete(rows)
