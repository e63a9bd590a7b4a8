"""A model's programs: one for each case of its inputs that has been met, in this process or in an earlier one."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import xxhash

from nncc.execution import cache
from nncc.execution.image import Carry, Image
from nncc.execution.program import Program
from nncc.execution.shelf import GoneError
from nncc.runtime.blueprint import Blueprint, Stored

if TYPE_CHECKING:
    from nncc.runtime.planning import Planner

MOST_VARIANTS = 16
"""In memory, and in the cache. Real models have one to three."""


class Variants:
    def __init__(self, blueprint: Blueprint, threads: int, precision: str) -> None:
        self.programs: list[Program] = []
        """The one that was used last comes first. The list is replaced, and never changed."""
        self._blueprint = blueprint
        self._threads = threads
        self._precision = precision
        self._on_host: frozenset[str] = frozenset()
        self._planner: Planner | None = None
        self._locks: dict[int, threading.RLock] = {}
        self._looked_at: set[str] = set()

    @property
    def lock(self) -> threading.RLock:
        """Callers that need a program at once wait for one of them to make it. A forked child has a lock of its own."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def candidates(self, operands: Sequence[Any] | None, carried: tuple[Carry, ...] = ()) -> Iterator[Program]:
        """Those at hand, then those in the cache, and last a new one."""
        at_hand = self.programs
        yield from at_hand
        tried = set(at_hand)
        while True:
            with self.lock:
                known = next((program for program in self.programs if program not in tried), None) or self._stored()
                program = known or self._planned(operands, carried)
            if program:
                yield program
            if not known:
                return
            tried.add(known)

    def prefer(self, program: Program) -> None:
        self.programs = [program, *(other for other in self.programs if other is not program)][:MOST_VARIANTS]

    def stop_guessing(self, results: frozenset[str]) -> None:
        """The nodes with these results become host steps, in all programs from now on."""
        with self.lock:
            if not results <= self._on_host:
                self._on_host |= results
                self.programs = []

    def _planned(self, operands: Sequence[Any] | None, carried: tuple[Carry, ...]) -> Program | None:
        from nncc.passes.shape_inference import check_operands
        from nncc.runtime.planning import Planner  # the compiler, which a start from the cache does without

        if operands is not None and self.programs:
            check_operands(self._blueprint.graph, operands)  # sizes that do not fit are no case to plan for
        stored = self._blueprint.stored
        planner = self._planner = self._planner or Planner(self._blueprint.graph, self._threads, self._precision)
        lenders = []
        if stored:
            planner.memo.let_go_of_sources = stored.shelf.let_go_of_pages
            lenders = cache.listing(stored.plans_prefix)
            for lender in lenders:
                planner.memo.adopt(_read(stored, lender.name, "notes") or [])
        if stored is None or self._on_host or len(lenders) >= MOST_VARIANTS:
            image = planner.plan(operands, carried, self._on_host, None)
        else:
            write_ahead = functools.partial(stored.shelf.write_ahead, stored.weights_prefix)
            image = planner.plan(operands, carried, (), write_ahead)
            image = image and self._shelved(stored, planner, image)
        return image and self._added(image)

    def _shelved(self, stored: Stored, planner: Planner, image: Image) -> Image:
        """From now on it runs as the next process will, on pages that they share."""
        table = image.table
        contents = table.words.tobytes() + table.instructions.tobytes() + ascii(image.signature).encode()
        name = self._prefix(stored) + xxhash.xxh3_64_hexdigest(contents)
        self._looked_at.add(name)
        stored.shelf.write(name, image=image, notes=planner.memo.notes(stored.shelf.holds))
        mapped: Image | None = _read(stored, name, "image")
        if mapped:
            self._planner = None
            stored.shelf.let_go_of_pages()
        return mapped or image

    def _stored(self) -> Program | None:
        stored = self._blueprint.stored
        if stored is None or self._on_host:
            return None
        for file in sorted(cache.listing(self._prefix(stored)), reverse=True):
            if file.name not in self._looked_at:
                self._looked_at.add(file.name)
                if image := _read(stored, file.name, "image"):
                    return self._added(image)
        return None

    def _added(self, image: Image) -> Program:
        program = Program(image)
        self.prefer(program)
        return program

    def _prefix(self, stored: Stored) -> str:
        """The first half of a variant's name says all that its plan depends on, beside its case."""
        settings = map(os.environ.get, ("NNCC_VECTOR_BITS", "NNCC_DOTS"))
        key = cache.key_of(stored.shelf.digest(stored.name), self._threads, self._precision, *settings)
        return stored.plans_prefix + key[: len(key) // 2]


def _read(stored: Stored, name: str, part: str) -> Any:
    """None if the entry is damaged, or needs one that is gone."""
    with contextlib.suppress(GoneError):
        if stored.shelf.open(name):
            return stored.shelf.read(name, part)
    stored.shelf.discard(name)
    return None
