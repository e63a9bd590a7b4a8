"""What can happen to the process that a model runs in."""

import linecache
import queue
import sys
import threading
import time

import numpy as np
import pytest

import nncc
from nncc.execution import memory, pool
from nncc.native.lowering.layers import products
from tests.support.graphs import assert_close, graph_of, reference
from tests.support.programs import python

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's own calls")
LAYER = "%x = input : f32[n,512]\n%w = constant : f32[512,512]\n%m = mat_mul %x, %w\n%y = mul %m, %(FACTOR)\nreturn %y"
PRELUDE = f"""
        import numpy as np
        import nncc
        from tests.support.graphs import assert_close, graph_of, reference

        def check(factor=1.5):
            graph, feeds = graph_of({LAYER!r}.replace("FACTOR", str(factor))), {{"x": np.ones((200, 512))}}
            assert_close(nncc.compile(graph, threads=2).run(feeds), reference(graph, feeds))
"""


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@on_linux
def test_code_finds_its_constants_with_a_huge_array_between_free_pages():
    script = """
        import mmap

        def address(page):
            return np.frombuffer(page, np.uint8).ctypes.data

        check()
        huge = mmap.mmap(-1, 5 << 30, prot=mmap.PROT_READ, flags=mmap.MAP_PRIVATE)
        pages = [mmap.mmap(-1, mmap.PAGESIZE)]
        while address(pages[-1]) > address(huge):
            pages.append(mmap.mmap(-1, mmap.PAGESIZE))
        for number, page in enumerate(pages[:3]):
            page.close()
            check(number + 2.5)
        print("fine")
    """
    assert python(PRELUDE + script) == "fine"


def test_a_thread_that_outlives_the_main_one_can_compile():
    script = """
        import threading

        threading.Thread(target=lambda: (threading.main_thread().join(), check(7.25), print("fine"))).start()
    """
    assert python(PRELUDE + script) == "fine"


def test_a_process_that_may_start_no_thread_works_alone():
    script = """
        import io, threading

        def refuse(thread):
            raise RuntimeError("can't start new thread")

        threading.Thread.start = refuse
        check(7.75)
        digits = nncc.compile("examples/digits/digits.prototxt", weights="examples/digits/digits.caffemodel")
        print(nncc.run_folder(digits, "examples/digits", io.BytesIO()).written)
    """
    assert python(PRELUDE + script) == "1"


@on_linux
def test_forbidden_executable_memory_names_the_interpreter():
    script = """
        import ctypes

        class Forbidding(ctypes.CDLL):
            def mprotect(self, *arguments):
                ctypes.set_errno(13)
                return -1

        ctypes.CDLL = Forbidding
        try:
            check()
        except nncc.UnsupportedError as error:
            print(error)
    """
    assert "(permission denied); use --backend interpreter" in python(PRELUDE + script)


def test_a_worker_that_sleeps_again_while_its_caller_is_paused_is_rung_the_next_time():
    workers, rounds = pool.Pool(), []

    def paused_after_each_ring(frame, event, function):
        if event == "c_return" and isinstance(getattr(function, "__self__", None), queue.SimpleQueue):
            time.sleep(0.02)

    for number in range(1, 4):
        sys.setprofile(paused_after_each_ring)
        workers.wake(2, lambda state, thread: rounds.append(thread))
        sys.setprofile(None)
        until(lambda number=number: len(rounds) == number)
    assert rounds == [1, 1, 1]


def test_two_workers_never_take_one_number():
    workers, running, leave = pool.Pool(), [], threading.Event()
    before = threading.active_count()
    for _ in range(3):
        workers._start(1, lambda state, thread: (running.append(thread), leave.wait()))
    until(lambda: running and threading.active_count() == before + 1)
    leave.set()
    assert running == [1]


def test_idle_workers_fall_asleep():
    nncc.compile(graph_of(LAYER.replace("FACTOR", "1.5")), threads=2).run({"x": np.ones((200, 512))})

    def sleeps(thread):
        frame = sys._current_frames()[thread.ident]
        return "alarm.get()" in linecache.getline(frame.f_code.co_filename, frame.f_lineno)

    workers = [thread for thread in threading.enumerate() if thread.name == "nncc"]
    assert workers
    until(lambda: all(sleeps(thread) for thread in workers if thread.is_alive()))


def test_callers_that_reach_a_fresh_model_together_pack_its_weights_once(monkeypatch):
    packings, pack = [], products.packed_panels

    def slow_pack(*arguments):
        packings.append(time.sleep(0.05))
        return pack(*arguments)

    monkeypatch.setattr(products, "packed_panels", slow_pack)
    graph, results = graph_of(LAYER.replace("FACTOR", "1.5")), {}
    model, start = nncc.compile(graph), threading.Barrier(8)

    def call(rows):
        start.wait()
        results[rows] = model.run({"x": np.ones((rows, 512))})

    callers = [threading.Thread(target=call, args=(rows,)) for rows in range(1, 9)]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert len(packings) == 1
    for rows in range(1, 9):
        assert_close(results[rows], reference(graph, {"x": np.ones((rows, 512))}))


@pytest.mark.parametrize(
    ("megabytes", "kept"),
    [
        ([1, 1, 1], 1),
        ([1, 1, 100], 0),
        ([1, 100, 1], 1),
        ([100, 100], 100),
        ([100, 1, 90, 1], 135),
        ([100, 100] + [1] * 8, 1),
    ],
)
def test_a_large_arena_stays_only_while_calls_keep_needing_it(megabytes, kept):
    workspaces = memory.Workspaces()
    for size in megabytes:
        workspace = workspaces.take()
        workspace.provide(7, size << 20)
        workspaces.give_back(workspace)
    assert sum(workspace.nbytes for workspace in workspaces._idle) == kept << 20


def test_memory_that_grows_during_a_call_keeps_its_contents():
    workspace = memory.Workspace()
    workspace.provide(7, 64).words[:] = range(8)
    assert workspace.provide(7, 6400).words[:8].tolist() == list(range(8))
