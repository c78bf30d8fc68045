"""Print a sweep's best settings, and write a web page of its results."""

import argparse
from pathlib import Path

from softpg.sweeps import load_results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="a sweep's results")
    parser.add_argument("--out", type=Path, metavar="FOLDER", help="default: report, in the folder")
    parser.add_argument(
        "--metric",
        help="final_value, final_return, mean_return, mean_reward, mean_value or mean_regret",
    )
    parser.add_argument(
        "--compare",
        action="append",
        metavar="KEY",
        help="a key to compare; default: agent and estimator",
    )
    parser.add_argument("--tune", nargs="*", metavar="KEY", help="default: step sizes and the like")
    parser.add_argument(
        "--csv", action="store_true", help="also write the tables and every run's score"
    )
    parser.add_argument(
        "--everything", action="store_true", help="include the folder's earlier sweeps"
    )
    parser.add_argument("--pdf", action="store_true", help="also write the figures as PDF")


def run(options: argparse.Namespace) -> None:
    from softpg import report
    from softpg.report import tables

    study = report.Study(
        load_results(options.folder, everything=options.everything),
        options.metric,
        options.compare,
        options.tune,
    )
    print(tables.opening(study), end="\n\n")
    found = tables.tables(study)
    for name, table in found.items():
        print(tables.TITLES[name], tables.shown(study, table).to_string(index=False), "", sep="\n")
    for remark in tables.remarks(study, found):
        print(remark)
    page = report.write(
        study, options.out or options.folder / "report", csv=options.csv, pdf=options.pdf
    )
    print(f"Wrote {page}")
