"""Rows of results, each with its spread and its verdict."""

import dataclasses
import statistics
from collections.abc import Callable, Sequence

HEADING = (
    "| Measure | rdmaecho | Peer | Ratio (least to greatest) | Target | Met |\n"
    "| --- | --- | --- | --- | --- | --- |"
)


@dataclasses.dataclass
class Row:
    measure: str
    unit: str
    ours: Sequence[float]
    peer_name: str = ""
    peer: Sequence[float] = ()
    at_most: float | None = None  # of the ratio if there is a peer, else of our own figure
    at_least: float | None = None

    def __str__(self) -> str:
        ratios = [a / b for a, b in zip(self.ours, self.peer)]
        judged = statistics.median(ratios or self.ours)
        target = met = peer = ratio = ""
        if self.at_most is not None:
            target, met = f"at most {self.at_most:g}", yes_no(judged <= self.at_most)
        if self.at_least is not None:
            target, met = f"at least {self.at_least:g}", yes_no(judged >= self.at_least)
        if ratios:
            peer = f"{self.peer_name}: {figure(self.peer)} {self.unit}"
            ratio = f"{judged:.2f}" + spread(ratios, "{:.2f}")
        ours = f"{figure(self.ours)} {self.unit}" + ("" if ratios else spread(self.ours, "{:.3g}"))
        return f"| {self.measure} | {ours.strip()} | {peer} | {ratio} | {target} | {met} |"


def yes_no(met: bool) -> str:
    return "yes" if met else "**no**"


def figure(values: Sequence[float]) -> str:
    middle = statistics.median(values)
    return f"{middle:,.0f}" if middle >= 100 else f"{middle:.3g}"


def spread(values: Sequence[float], form: str) -> str:
    low, high = form.format(min(values)), form.format(max(values))
    return f" ({low} to {high})" if len(values) > 1 else ""


def alternate(
    rounds: int, ours: Callable[[], float], peer: Callable[[], float]
) -> tuple[list[float], list[float]]:
    """Take turns, and turns at going first, so that drift falls on both alike."""
    results: tuple[list[float], list[float]] = ([], [])
    for turn in range(rounds):
        for side in (0, 1) if turn % 2 else (1, 0):
            results[side].append((ours, peer)[side]())
    return results
