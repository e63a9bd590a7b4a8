"""Rows from a Dask cluster. Pictures travel as bytes, so workers need no shared file system."""

import contextlib
import itertools
import logging
import pickle
import threading
import uuid
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from nncc.errors import NnccError, require_extra
from nncc.execution.processors import usable_processors
from nncc.files import read_bytes
from nncc.jobs.rows import Outcome, RowMaker, ahead

_BATCH = 8
"""Pictures in a task, as scheduling one can take longer than a small model does."""

_BATCHES_PER_THREAD = 3
"""Sent ahead, so that no worker waits for its next batch."""

_PIECE_BYTES = 8 << 20
_CONNECT_SECONDS = 15

# The model is sent as tasks' arguments on purpose, so Dask's warning about large ones would only puzzle the user.
_DASK_SETTINGS = {"distributed.admin.large-graph-warning-threshold": "1TB"}

Batch: TypeAlias = list[tuple[Path, bytes | NnccError]]

_makers: dict[str, RowMaker] = {}
_compiling = threading.Lock()


def on_cluster(
    maker: RowMaker, paths: Iterable[Path], workers: int | None, scheduler: str | None
) -> Generator[Outcome, None, None]:
    distributed = require_extra("distributed", "cluster", "running on a cluster")
    job = uuid.uuid4().hex
    with _client(distributed, workers, scheduler) as client:
        # The scheduler keeps a task's arguments, so it can hand the model to a new worker when all others are lost.
        pieces = [client.submit(bytes, piece, pure=False) for piece in _pieces(maker)]
        futures = (client.submit(_rows, job, pieces, batch, pure=False) for batch in _batches(paths))
        try:
            threads = max(sum(client.nthreads().values()), workers or 1)
            for future in ahead(futures, _BATCHES_PER_THREAD * threads):
                yield from future.result()
        except (distributed.KilledWorker, distributed.CancelledError, OSError) as error:
            raise NnccError(f"the cluster failed ({error}); the rows so far are kept, and --resume goes on") from None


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
        yield [(path, _read(path)) for path in taken]


def _read(path: Path) -> bytes | NnccError:
    try:
        return read_bytes(path)
    except NnccError as error:
        return error


def _rows(job: str, pieces: list[bytes], batch: Batch) -> list[Outcome]:
    """Runs on a worker, which compiles the model once, for its own processor. Dask's threads are its parallelism."""
    with _compiling:
        if job not in _makers:
            _makers.clear()
            _makers[job] = pickle.loads(b"".join(pieces))
        maker = _makers[job]
    return [maker.finish(path, maker.decode(path, data)) for path, data in batch]
