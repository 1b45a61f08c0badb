"""Interleaved rounds, and their medians with the spread."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median
from typing import TypeVar

T = TypeVar("T")

ROUNDS = int(os.environ.get("SANDGATE_BENCH_ROUNDS", "7"))


def interleave(contenders: Mapping[str, Callable[[], T]]) -> dict[str, list[T]]:
    """Each contender runs once a round, so that a machine whose speed drifts treats all alike."""
    rounds = [{name: run() for name, run in contenders.items()} for _ in range(ROUNDS)]
    return {name: [results[name] for results in rounds] for name in contenders}


def spread(values: Iterable[float], digits: int = 1) -> str:
    ordered = sorted(values)
    return f"{median(ordered):.{digits}f} ({ordered[0]:.{digits}f} to {ordered[-1]:.{digits}f})"


def ratio(above: Iterable[float], below: Iterable[float]) -> str:
    """Taken within each round."""
    return spread((a / b for a, b in zip(above, below, strict=True)), 2)


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print()
    for row in (heading, ["---"] * len(heading), *rows):
        print(f"| {' | '.join(row)} |")
