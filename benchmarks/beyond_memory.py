"""Run a set that is larger than memory when decoded, and see that memory stays within a budget."""

import argparse
import time
from functools import partial

import caching
import harness
import inputs
import large_data

EPOCHS = 3


def train(root, budget):
    stages = ["load_images", large_data.SCALE, large_data.BLOCKS, *caching.AUGMENT]
    with caching.build(root, transforms=stages, cache={"max_size": budget}) as pipeline:
        for epoch in range(EPOCHS):
            started = time.perf_counter()
            count = sum(len(batch["label"]) for batch in pipeline)
            rate, info = count / (time.perf_counter() - started), pipeline.cache_info()
            print(
                f"epoch {epoch}: {rate:,.0f} images/s; {info.samples:,} of {count:,} cached in "
                f"{info.bytes / 1e9:.2f} GB; {info.misses:,} decoded so far",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=240, help="of the 250 photographs")
    parser.add_argument("--budget", type=float, default=5, help="in GB")
    arguments = parser.parse_args()
    root = inputs.linked_photos(arguments.copies)
    decoded = arguments.copies * caching.decoded_bytes(inputs.photos(1))
    print(f"{decoded / 1e9:.1f} GB decoded, with a budget of {arguments.budget:g} GB", flush=True)
    _, peak = harness.isolated(partial(train, root, int(arguments.budget * 1e9)))
    print(f"the machine's memory rose by {peak / 1e9:.2f} GB at most, with Python and the workers")


if __name__ == "__main__":
    main()
