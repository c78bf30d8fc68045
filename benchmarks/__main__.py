"""python -m benchmarks [SUITE ...]: prints each peer's time as a multiple of softpg's."""

import argparse
import importlib
import statistics

from benchmarks.timing import Row

SUITES = {
    "rows": "kernels",
    "weights": "kernels",
    "returns": "kernels",
    "bandit": "sweeps",
    "chain": "sweeps",
    "tiles": "sweeps",
    "tables": "sweeps",
    "scipy": "adapters",
    "stable_baselines": "adapters",
    "pytorch": "adapters",
    "embedded": "agents",
    "training": "agents",
    "networks": "agents",
    "studies": "scale",
    "cores": "scale",
    "odds_and_ends": "scale",
}


def summarise(rows: list[Row]) -> None:
    print("\nAgainst the fastest peer of each case: geometric mean (lowest to highest)")
    for group in dict.fromkeys(row.group for row in rows):
        if ratios := [row.ratio for row in rows if row.group == group and row.ratio]:
            mean = statistics.geometric_mean(ratios)
            print(f"{group:<17}{mean:.2f}x ({min(ratios):.2f} to {max(ratios):.2f})")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}")
    rows = []
    for suite in parser.parse_args().suites or SUITES:
        if suite not in SUITES:
            parser.error(f"SUITE must be one of {', '.join(SUITES)}, got {suite!r}")
        for row in getattr(importlib.import_module(f"benchmarks.{SUITES[suite]}"), suite)():
            print(row, flush=True)
            rows.append(row)
    summarise(rows)


if __name__ == "__main__":
    main()
