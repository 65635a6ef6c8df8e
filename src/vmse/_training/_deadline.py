"""The time that a fit has left, and the work that this machine can do in it."""

from math import inf
from time import perf_counter
from typing import NamedTuple, Self


class Deadline(NamedTuple):
    end: float = inf  # On `perf_counter`.
    speed: float = 1.0  # The multiply-adds that training gets through in a second.

    @classmethod
    def after(cls, seconds: float) -> Self:
        return cls(perf_counter() + seconds)

    @property
    def is_set(self) -> bool:
        return self.end < inf

    @property
    def seconds(self) -> float:
        return max(self.end - perf_counter(), 0.0)

    @property
    def work(self) -> float:
        return self.seconds * self.speed

    def share(self, share: float) -> Self:
        """For a step that may take this much of what is left."""
        return self._replace(end=perf_counter() + share * self.seconds) if self.is_set else self

    def sparing(self, work: float) -> Self:
        """Early enough for this much work to follow."""
        return self._replace(end=self.end - work / self.speed)
