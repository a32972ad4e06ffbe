"""Print the benchmark tables: python benchmarks/run.py [GROUP ...] [--only TEXT]"""

import argparse

import bands
import caching
import detection
import episodes
import harness
import images
import large_data
import newcomers
import pairs
import recipes
import shards
import tables

GROUPS = {
    "episodes": episodes.targets,
    "images": images.targets,
    "bands": bands.targets,
    "caching": caching.targets,
    "large": large_data.targets,
    "large-variety": large_data.variety,
    "recipes": recipes.targets,
    "pairs": pairs.targets,
    "detection": detection.targets,
    "callables": recipes.callables,
    "shards": shards.targets,
    "tables": tables.targets,
    "adapters": episodes.adapters,
    "variety": lambda: [
        *episodes.variety(),
        *images.variety(),
        *recipes.variety(),
        *tables.variety(),
    ],
    "newcomers": newcomers.targets,
    "trainers": images.trainers,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)}")
    parser.add_argument("--only", default="", help="run the rows whose name contains this")
    arguments = parser.parse_args()
    for group in arguments.groups or GROUPS:
        print(f"\n{group}\n")
        harness.run([case for case in GROUPS[group]() if arguments.only in case.name])


if __name__ == "__main__":
    main()
