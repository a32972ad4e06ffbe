"""Choose the ops for a recipe, from its stages' traits and from a trial on real data.

Any plan gives the bits of the plain loop. This one picks examples before loading them, caches
the pure prefix, and leaves the fusing of crops, scaling and conversion to `Images`.
"""

from dataclasses import replace

import numpy as np

from batchwright import precompiling
from batchwright.data.buffers import Buffers
from batchwright.data.encoded import Encoded
from batchwright.data.texts import Texts
from batchwright.errors import DataError, SpecError
from batchwright.followers.kind import Follower
from batchwright.followers.pictures import Paired
from batchwright.pipelines.cache.encoded import keeping_encoded
from batchwright.pipelines.ops.chunk import Chunk, Op
from batchwright.pipelines.ops.collating import Collate
from batchwright.pipelines.ops.episodes import Expand, PickLoaded, Regroup
from batchwright.pipelines.ops.stages import Apply, Read, Select, Source, with_earlier_ops
from batchwright.pipelines.planning.costs import estimate
from batchwright.pipelines.planning.episodes import check_episodes
from batchwright.pipelines.planning.plan import Plan
from batchwright.pipelines.planning.prefix import sample_ops
from batchwright.pipelines.planning.probe import Finding
from batchwright.pipelines.planning.relabelling import relabelling
from batchwright.pipelines.planning.strays import refuse_strays
from batchwright.pipelines.planning.trial import Trial, job_of, trial_job
from batchwright.pipelines.sampling.index import Index
from batchwright.pipelines.sampling.order import Schedule
from batchwright.pipelines.system.machine import jobs_in_flight
from batchwright.pipelines.system.torch_modes import without_torch_modes
from batchwright.specs.following import followers_of, masks_at_the_start
from batchwright.specs.randomness import PICKING
from batchwright.specs.recipes import Recipe
from batchwright.specs.stages import Stage


@without_torch_modes
@precompiling.aside("batchwright.data.images")
def make_plan(recipe: Recipe, index: Index, first: Schedule) -> tuple[Plan, list[Finding]]:
    settings = recipe.settings
    _check_partners(recipe)
    index = keeping_encoded(index, settings.cache)
    masks = masks_at_the_start([*recipe.transforms, recipe.collate])
    source = Source(index, settings.seed, recipe.is_episodic, masks)
    on_samples, picker, on_classes = arrange(recipe, source)
    by_role = [apply.stage for apply in (*on_samples, *on_classes) if apply.stage.traits.by_role]
    if by_role and (picker is None or any(it.stage.traits.by_role for it in on_classes)):
        raise SpecError(
            f"{by_role[-1].place}: {by_role[-1].name} needs the examples of an episode. Add "
            "extract_episode, before any stage that works on whole classes."
        )
    items = first.order.items[: settings.loader.max_skipped + 1]
    select: Op = Expand(source, picker, bool(by_role)) if source.is_episodic else Select(source)
    if isinstance(select, Expand):
        candidates = check_episodes(select, recipe, first, on_classes)
    else:
        candidates = select(Chunk(job_of(items)))
    samples_per_item = len(candidates) / len(candidates.job.items)
    collate = recipe.collate.with_classes(relabelling(index.classes, recipe.transforms).classes)
    read = Read(source, pixels=_pixels_taken_first([apply.stage for apply in on_samples]))
    trial = Trial(read, first.items_per_step * samples_per_item)
    tries = settings.loader.max_skipped + 1 if settings.loader.on_error == "skip" else 1
    findings = trial.run(on_samples, candidates, None if source.is_episodic else collate, tries)
    refuse_strays(trial.seen, recipe)
    cached, ops = sample_ops(recipe, findings)
    if picker and not (on_samples or cached):
        ops = [Read(source, is_lazy=True)]
    tail: list[Op] = (
        [Regroup(source, _per_object(findings)), *on_classes] if source.is_episodic else []
    )

    plan = Plan(
        source,
        (select, *ops, *tail),
        Collate(collate, settings.seed, Buffers(8 * jobs_in_flight(settings.loader))),
        cached,
        estimate(recipe, findings, cached, on_classes, samples_per_item),
        settings.loader,
        {field: finding.op.name for finding in findings for field in finding.changed},
        np.unique(first.order.items if settings.loader.on_error == "skip" else items),
        is_on_device=any(finding.is_on_device for finding in findings),
    )
    job = trial_job(recipe, first, index)
    list(plan.deliver(plan.prepare(job)))
    for epoch in sorted({at for it in recipe.transforms for at in it.traits.changes_at} - {0}):
        try:
            list(plan.deliver(plan.prepare(replace(job, training_epoch=epoch))))
        except DataError as error:
            raise SpecError(f"from epoch {epoch} on, {error}") from error
    return plan, findings


def _check_partners(recipe: Recipe) -> None:
    for stage in (it for outer in recipe.transforms for it in outer.walk() if it.traits.pool):
        if recipe.is_episodic:
            raise SpecError(
                f"{stage.place}: {stage.name} combines samples, which would mix an episode's "
                "classes. Remove it, or use a sampler of samples."
            )
        if late := [it for inner in stage.nested for it in inner.stages[1:] if it.traits.pool]:
            raise SpecError(
                f"{late[0].place}: {late[0].name} takes in other samples, which the stages before "
                f"it in this list have not seen. Move those in front of {stage.name}."
            )


def with_dataset_followers(recipe: Recipe, index: Index) -> Recipe:
    declared = {
        name: it for name, it in index.dataset.followers.items() if isinstance(it, Follower)
    }
    columns = index.table.columns if index.table else {}
    files = {name for name, column in columns.items() if isinstance(column, Texts | Encoded)}
    return recipe.with_followers(declared, files) if declared else recipe


def _pixels_taken_first(stages: list[Stage]) -> list[str]:
    if not stages or stages[0].traits.needs != "pixels" or not stages[0].traits.whole_batch:
        return []
    return [stages[0].field, *followers_of(stages[0]).of_kind(Paired)]


def _per_object(trace: list[Finding]) -> frozenset[str]:
    stages = [it.op.stage for it in trace if isinstance(it.op, Apply)]
    batch = trace[-1].batch or {}
    return frozenset(name for it in stages for name in followers_of(it).per_object(batch))


def arrange(recipe: Recipe, source: Source) -> tuple[list[Apply], Apply | None, list[Apply]]:
    """Sort the stages into those on samples, a picker that can run first, and those on classes."""
    # Which examples are picked must not depend on how many stages come first.
    applies = [
        PickLoaded(source, stage, PICKING) if stage.traits.picks else Apply(source, stage, stream)
        for stream, stage in recipe.numbered_stages
    ]
    if not source.is_episodic:
        return with_earlier_ops([Read(source), *applies])[1:], None, []
    on_samples, picker = [], None
    for at, apply in enumerate(applies):
        traits = apply.stage.traits
        if traits.picks and picker is None:
            picker = apply
        elif traits.per_image and not traits.picks:
            on_samples.append(apply)  # Also after the picker: which comes first changes nothing.
        else:
            return on_samples, picker, applies[at:]
    if picker is None:
        raise SpecError(
            f"{recipe.sampler.place}: the items of {recipe.sampler.name} are classes. Add a stage "
            "that draws their examples, such as {type: extract_episode, n_support: 5, n_query: 5}."
        )
    return on_samples, picker, []
