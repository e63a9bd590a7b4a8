"""A model's optimised graph: made now, or left in the cache by an earlier process, and read only when it is needed."""

from __future__ import annotations

import functools
import gc
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xxhash

from nncc.execution import cache
from nncc.execution.processors import processor_identity
from nncc.execution.shelf import Shelf
from nncc.files import InMemory, Readable
from nncc.runtime.header import Header
from nncc.watching import Watched, warn, watching

if TYPE_CHECKING:
    from nncc.ir.graph import Graph, Value

_WORTH_COLLECTING = 4 << 20
"""Bytes of weights, beside whose packing a run of the garbage collector is short."""


class Request(NamedTuple):
    """A model in files, and all else that its graph depends on."""

    load: Callable[[], Graph]
    files: Sequence[Readable]
    options: object


class Ends(NamedTuple):
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]


class Stored(NamedTuple):
    shelf: Shelf
    key: str

    @property
    def name(self) -> str:
        return f"model-{self.key}"

    @property
    def plans_prefix(self) -> str:
        return f"plans-{self.key}-"

    @property
    def weights_prefix(self) -> str:
        return f"weights-{self.key}-"

    def read(self, part: str) -> Any:
        return self.shelf.read(self.name, part)


class Blueprint:
    def __init__(self, header: Header, home: Graph | Stored) -> None:
        self.header = header
        self.stored = home if isinstance(home, Stored) else None
        self._home = home

    @functools.cached_property
    def ends(self) -> Ends:
        if isinstance(self._home, Stored):
            return Ends(*self._home.read("ends"))
        return Ends(self._home.inputs, self._home.outputs)

    @property
    def graph(self) -> Graph:
        if isinstance(self._home, Stored):
            graph: Graph = self._home.read("graph")
            self._home = graph
        return self._home


def blueprint_for(source: Graph | Request, *, optimize: bool, may_cache: bool) -> Blueprint:
    if not isinstance(source, Request):
        return _drawn(source, optimize)
    key = _key(source, optimize) if may_cache and cache.is_on() else None
    if key is None:
        return _drawn(source.load(), optimize)
    stored = Stored(Shelf(), key)
    if watched := _current(stored):
        for message in watched.warnings:
            warn(message)
        return Blueprint(stored.read("header"), stored)
    return _drawn_into(stored, source, optimize)


def _drawn(graph: Graph, optimize: bool) -> Blueprint:
    from nncc.runtime.planning import prepared  # the compiler, which a start from the cache does without

    return prepared(graph, optimize=optimize)


def _drawn_into(stored: Stored, request: Request, optimize: bool) -> Blueprint:
    with watching() as watched:
        fresh = _drawn(request.load(), optimize)
    if watched.is_current():
        stored.shelf.write(stored.name, watched=watched, header=fresh.header, ends=fresh.ends, graph=fresh.graph)
    if not _current(stored):
        return fresh
    weights = sum(value.data.nbytes for value in fresh.graph.values() if value.data is not None)
    del fresh
    if weights > _WORTH_COLLECTING:
        gc.collect()  # nodes and values point at each other, and so would hold on to the file's contents
    return Blueprint(stored.read("header"), stored)


def _current(stored: Stored) -> Watched | None:
    """What the stored model was made from, unless there is none, or those files have changed since."""
    if not stored.shelf.open(stored.name):
        return None
    watched: Watched = stored.read("watched")
    if watched.is_current():
        return watched
    for file in cache.listing():
        if stored.key in file.name:
            stored.shelf.discard(file.name)
    return None


def _key(request: Request, optimize: bool) -> str | None:
    """The files' stamps are no part of it, so that a new version of a model takes the old one's place."""
    limits = sorted(item for item in os.environ.items() if item[0].startswith("NNCC_MAX_"))
    try:
        files = list(map(_identity, request.files))
        return cache.key_of(files, _plain(request.options), optimize, limits, processor_identity())
    except (TypeError, OSError):
        return None


def _identity(file: Readable) -> object:
    if isinstance(file, InMemory):
        return xxhash.xxh3_128_hexdigest(file.contents)
    return str(file), str(file.absolute())  # messages name a file as it was given


def _plain(option: object) -> object:
    """The option as data whose text says all about it. Raises `TypeError` for anything else."""
    if option is None or isinstance(option, str | int | np.integer):
        return option
    if isinstance(option, Mapping):
        return {"items": _plain(list(option.items()))}
    if isinstance(option, list | tuple | np.ndarray):
        return list(map(_plain, option))
    from nncc.ir.dims import Symbol

    if isinstance(option, Symbol):
        return {"size": str(option)}
    raise TypeError
