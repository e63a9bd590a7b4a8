"""Handing out names, each once."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator


class Names:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._counters: defaultdict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))

    def take(self, name: str) -> str:
        self._taken.add(name)
        return name

    def fresh(self, stem: str) -> str:
        """The stem itself, if it is a name and free."""
        if stem and stem not in self._taken:
            return self.take(stem)
        return self.numbered(stem or "t")

    def numbered(self, stem: str) -> str:
        candidates = (f"{stem}.{number}" for number in self._counters[stem])
        return self.take(next(name for name in candidates if name not in self._taken))
