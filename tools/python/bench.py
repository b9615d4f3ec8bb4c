"""Times Pinion beside its peers, interleaved, and prints the ratios."""

import argparse

import bench_memory
import bench_ping_pong

PARTS = {"ping-pong": bench_ping_pong.report, "memory": bench_memory.report}


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/bench", description=__doc__)
    parser.add_argument("--runs", type=int, default=15, help="of each contestant")
    parser.add_argument("--only", choices=PARTS)
    arguments = parser.parse_args()
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    for name, report in PARTS.items():
        if arguments.only in (None, name):
            report(arguments.runs)


if __name__ == "__main__":
    main()
