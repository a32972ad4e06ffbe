"""The meaning of a spec, as a plain loop: no plan, no cache, no fusing and no workers."""

from functools import partial

import numpy as np

import batchwright as bw
from batchwright.data.batches import with_images
from batchwright.data.partners import PARTNERS, PoolColumn
from batchwright.pipelines.planning.planner import with_dataset_followers
from batchwright.pipelines.sampling.index import Index
from batchwright.pipelines.sampling.pools import Pools
from batchwright.specs.randomness import (
    borrowed_globals,
    generator,
    sample_keys,
    seed_globals,
    stream_key,
)


def plain_epoch(spec, epoch):
    recipe = bw.registry.validate(spec).choose(None)
    dataset, seed, size = recipe.dataset(), recipe.settings.seed, recipe.settings.batch_size
    recipe = with_dataset_followers(recipe, Index(dataset))
    told, epoch = epoch, 0 if recipe.sampler.keywords.get("fixed") else epoch

    def call(stage, given, stream, position, member=0):
        key = sample_keys(seed, epoch, stream, np.array([position]), np.array([member]))
        by_key = stage.func.kind == "transform" and (stage.traits.whole_batch or stage.traits.picks)
        rng = bw.Draws(key) if by_key else generator(int(key[0]))
        with borrowed_globals():
            seed_globals(int(key[0]))
            return stage.in_epoch(told)(given, **({"rng": rng} if stage.func.takes_rng else {}))

    def picks(stage, items, first, listed):
        """Call a picking stage on the classes of one episode."""
        count = len(items)
        classes = {
            "class": [item["class"] for item in items],
            "size": np.array([len(item[bw.EXAMPLES]) for item in items]),
            "episode": np.zeros(count, np.int64),
            **({"listed": listed} if listed else {}),
        }
        keys = sample_keys(seed, epoch, "pick", first + np.arange(count), classes["episode"])
        rng = {"rng": bw.Draws(keys)} if stage.func.takes_rng else {}
        return stage.func.function(classes, **stage.keywords, **rng)

    def apply(stage, stream, item, position, roles):
        if bw.EXAMPLES not in item or not stage.traits.per_image:
            return call(stage, item, stream, position)
        for member, example in enumerate(item[bw.EXAMPLES]):
            example = {**example, bw.ROLE: roles.get(member, "support")}
            item[bw.EXAMPLES][member] = call(stage, example, stream, position, member)
            del item[bw.EXAMPLES][member][bw.ROLE]
        return item

    def with_partners(sample, position, done):
        """The partners are loaded afresh, through the stages that are `done`."""
        flat = np.hstack(order)
        pools = Pools.around(np.array([position]), flat, recipe.pool_size)

        def draw(_, rng, count):
            drawn = zip(*pools.draw(np.array([position]), rng, count), strict=True)
            return with_images([load([item], at, done)[0] for at, item in drawn])

        return with_images([sample]) | {PARTNERS: PoolColumn(np.zeros(1, int), draw)}

    def load(group, first, stages=recipe.numbered_stages):
        read = partial(_class_item, dataset) if recipe.is_episodic else dataset.__getitem__
        items, listed = list(map(read, np.asarray(group).tolist())), getattr(group, "listed", None)
        for number, (stream, stage) in enumerate(stages):
            if stage.traits.pool:
                for at, position in enumerate(range(first, first + len(items))):
                    key = sample_keys(seed, epoch, stream, np.array([position]), np.array([0]))
                    given = with_partners(items[at], position, stages[:number])
                    (items[at],) = bw.to_samples(stage.in_epoch(told).run(given, key))
                    del items[at][PARTNERS]
                continue
            if stage.traits.picks:
                chosen = picks(stage, items, first, listed)
                items = [_picked(item, at, chosen) for at, item in enumerate(items)]
                continue
            pickers = [it for it in recipe.transforms if it.traits.picks and stage.traits.by_role]
            chosen = [pick for it in pickers for pick in picks(it, items, first, listed)]
            for at, item in enumerate(items):
                roles = {int(it): pick.role for pick in chosen for it in pick.members[at]}
                items[at] = apply(stage, stream, item, first + at, roles)
        return items

    order = _order(recipe, dataset, seed, epoch)
    is_flat = np.ndim(order[0]) == 0
    batches, position = [], 0
    for group in _runs(order, size or 1) if is_flat else order:
        samples = load(group, position)
        batches.append(
            call(recipe.collate.with_classes(dataset.classes), samples, "collate", position)
        )
        position += len(group)
    return [bw.stack(run) for run in _runs(batches, size)] if size and not is_flat else batches


def _runs(items, size):
    return [items[start : start + size] for start in range(0, len(items), size)]


def _class_item(dataset, label):
    name = dataset.classes[label]
    rows = np.flatnonzero(dataset.labels == label)
    return {"class": name, bw.EXAMPLES: [{"class": name, **dataset[row]} for row in rows]}


def _picked(item, at, picks):
    examples = item.pop(bw.EXAMPLES)
    for pick in picks:
        for name, field in pick.fields.items():
            values = [examples[member][field] for member in pick.members[at]]
            item[name] = bw.stack(values) if values else bw.stack([examples[0][field]])[:0]
    return item


def _by_class(dataset):
    rows = [np.flatnonzero(dataset.labels == label) for label in range(len(dataset.classes))]
    return bw.ByClass(
        dataset.classes,
        np.array(list(map(len, rows))),
        np.concatenate(rows),
        lambda field, rows: np.array([dataset[row][field] for row in rows]),
        list(dataset[0]),
        dataset.columns.get("path"),
    )


def _order(recipe, dataset, seed, epoch):
    rng = generator(stream_key(seed, epoch, "sampler"))
    size = len(dataset.classes if recipe.is_episodic else dataset)
    offered = {
        "size": size,
        "labels": dataset.labels,
        "classes": dataset.classes,
        "read_column": lambda field: np.array([dataset[row][field] for row in range(size)]),
        "by_class": _by_class(dataset) if recipe.is_episodic else None,
        "epoch": epoch,
        "blocks": None,
        "pipeline_batch_size": recipe.settings.batch_size or 1,
        "rng_named": lambda name: generator(stream_key(seed, 0, f"sampler {name}")),
    }
    sampler = recipe.sampler
    inputs = {name: offered[role] for name, role in sampler.func.inputs.items()}
    return list(sampler(**inputs, **({"rng": rng} if sampler.func.takes_rng else {})))
