"""Rows from a Dask cluster. Pictures travel as bytes, so workers need no shared file system."""

import contextlib
import itertools
import logging
import pickle
import threading
import time
import uuid
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from nncc.errors import NnccError, require_extra
from nncc.execution.processors import usable_processors
from nncc.jobs.rows import Outcome, RowMaker, ahead, contents_of
from nncc.watching import warn

_BATCH = 8
"""Pictures in a task, as scheduling one can take longer than a small model does."""

_BATCHES_PER_THREAD = 3
"""Sent ahead, so that no worker waits for its next batch."""

_PIECE_BYTES = 8 << 20
_CONNECT_SECONDS = 15
_WORKERLESS_SECONDS = 45
_KEPT_SECONDS = 300
"""A worker is not told that a job has ended, so it forgets a model that has been idle for this long."""

# The model is sent as tasks' arguments on purpose, so Dask's warning about large ones would only puzzle the user.
_DASK_SETTINGS = {"distributed.admin.large-graph-warning-threshold": "1TB"}

Batch: TypeAlias = list[tuple[str, bytes | str]]

_makers: dict[str, tuple[RowMaker, float]] = {}
"""On a worker: each job's, and when it was last used."""
_compiling = threading.Lock()


def on_cluster(
    maker: RowMaker, paths: Iterable[Path], workers: int | None, scheduler: str | None
) -> Generator[Outcome, None, None]:
    distributed = require_extra("distributed", "cluster", "running on a cluster")
    job = uuid.uuid4().hex

    # As a local function it travels whole. So the scheduler needs no nncc, and a worker without it says so.
    def task(pieces: list[bytes], batch: Batch) -> list[tuple[Any, ...]]:
        from nncc.jobs.cluster import rows_of

        return list(map(tuple, rows_of(job, pieces, batch)))

    with _client(distributed, workers, scheduler) as client:
        # The scheduler keeps a task's arguments, so it can hand the model to a new worker when all others are lost.
        pieces = [client.submit(bytes, piece, pure=False) for piece in _pieces(maker)]
        futures = (client.submit(task, pieces, batch, pure=False) for batch in _batches(paths))
        try:
            threads = max(sum(client.nthreads().values()), workers or 1)
            for future in ahead(futures, _BATCHES_PER_THREAD * threads):
                yield from itertools.starmap(Outcome, _result(client, future))
        except ImportError as error:
            raise NnccError(f"a Dask worker cannot import nncc ({error}); install this version of it there") from None
        except (distributed.KilledWorker, distributed.CancelledError, OSError) as error:
            raise NnccError(f"the cluster failed ({error}); the rows so far are kept, and --resume goes on") from None


def _result(client: Any, future: Any) -> Any:
    """A cluster may be starting workers, so it is given some time without any."""
    idle_seconds = 0
    while idle_seconds < _WORKERLESS_SECONDS:
        with contextlib.suppress(TimeoutError):
            return future.result(timeout=1)
        idle_seconds = 0 if client.nthreads() else idle_seconds + 1
        if idle_seconds == 2:
            warn(f"the Dask scheduler has no workers; waiting {_WORKERLESS_SECONDS} s for one")
    raise NnccError("the Dask scheduler has no workers; start some with `dask worker`, and --resume goes on")


@contextlib.contextmanager
def _client(distributed: Any, workers: int | None, scheduler: str | None) -> Iterator[Any]:
    dask = require_extra("dask", "cluster", "")
    with contextlib.ExitStack() as stack:
        stack.enter_context(dask.config.set(_DASK_SETTINGS))
        if not scheduler:
            scheduler = stack.enter_context(_local_cluster(distributed, workers))
        try:
            client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise NnccError(f"there is no Dask scheduler at {scheduler}: {error}") from None
        yield stack.enter_context(client)


def _local_cluster(distributed: Any, workers: int | None) -> Any:
    return distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=max(usable_processors() // (workers or 1), 1),
        host="127.0.0.1",
        dashboard_address=None,
        memory_limit=0,
        silence_logs=logging.CRITICAL,
    )


def _pieces(maker: RowMaker) -> Iterator[bytes]:
    packed = pickle.dumps(maker)
    for start in range(0, len(packed), _PIECE_BYTES):
        yield packed[start : start + _PIECE_BYTES]


def _batches(paths: Iterable[Path]) -> Iterator[Batch]:
    remaining = iter(paths)
    while taken := list(itertools.islice(remaining, _BATCH)):
        yield [(str(path), contents_of(path)) for path in taken]


def rows_of(job: str, pieces: list[bytes], batch: Batch) -> list[Outcome]:
    """Runs on a worker, which compiles the model once, for its own processor. Dask's threads are its parallelism."""
    with _compiling:
        maker = _makers[job][0] if job in _makers else pickle.loads(b"".join(pieces))
        _makers[job] = maker, (now := time.monotonic())
        for finished in [name for name, (_, used) in _makers.items() if now - used > _KEPT_SECONDS]:
            del _makers[finished]
    return [maker.finish(path, maker.decode(path, data)) for path, data in batch]
