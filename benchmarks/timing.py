"""Timing rivals in turn, so that whatever else the machine does slows them alike."""

import dataclasses
import time
from collections.abc import Callable, Mapping

OURS = "softpg"


@dataclasses.dataclass
class Row:
    """One piece of work, and each contender's best time for it."""

    group: str
    case: str
    seconds: dict[str, float]
    note: str = ""

    @property
    def rival(self) -> str | None:
        rivals = [name for name in self.seconds if name != OURS]
        return min(rivals, key=self.seconds.__getitem__, default=None)

    @property
    def ratio(self) -> float | None:
        return self.rival and self.seconds[self.rival] / self.seconds[OURS]

    def __str__(self) -> str:
        ours = self.seconds[OURS]
        ratios = [f"{name} {t / ours:.2f}x" for name, t in self.seconds.items() if name != OURS]
        return (
            f"{self.group:<20}{self.case:<40}{duration(ours):>9}  {', '.join(ratios)}  {self.note}"
        )


def duration(seconds: float) -> str:
    for unit in ("s", "ms", "µs", "ns"):
        if seconds >= 0.9995 or unit == "ns":
            break
        seconds *= 1000
    return f"{seconds:.3g} {unit}"


def _time(call: Callable[[], object], repeats: int) -> float:
    started = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - started) / repeats


def _settle() -> None:
    """The last contender's threads spin for a while before they sleep: BLAS's for 0.1 s."""
    for _ in range(50):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.002:
            return


def race(
    calls: Mapping[str, Callable[[], object]], rounds: int = 5, warm: bool = True
) -> dict[str, float]:
    """The best of several rounds. A first call, which may compile, is not counted."""
    for call in calls.values() if warm else ():
        call()
    best = {name: _time(call, 1) for name, call in calls.items()}

    def fastest_peer() -> float:
        return min(seconds for name, seconds in best.items() if name != OURS)

    for finished in range(1, rounds):
        for name, call in calls.items():
            if (
                (finished > 2 or best[name] > 2)
                and name != OURS
                and best[name] > 3 * fastest_peer()
            ):
                continue  # Too far behind to be the fastest peer.
            _settle()
            repeats = max(1, int(0.003 / best[name]))
            best[name] = min(
                best[name], *(_time(call, repeats) for _ in range(1 + (best[name] < 0.03)))
            )
    return best
