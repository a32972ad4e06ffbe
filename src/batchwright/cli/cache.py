"""The commands that work on a cache folder, and what others say about the cache."""

from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ByteSize, TypeAdapter

from batchwright.cli.options import AsJson, Plugins, Settings, Spec, Split, open_each, read_recipes
from batchwright.cli.output import megabytes, print_json, print_table, progress, say
from batchwright.errors import SpecError
from batchwright.storage.folder_store import stores_in

app = typer.Typer(help="Fill, show and clear a cache folder.", no_args_is_help=True)

Folder = Annotated[Path, typer.Argument(help="A spec's cache.dir.", exists=True, file_okay=False)]
Ranks = Annotated[
    int | None, typer.Option(min=1, help="Forecast the cache for this many ranks on a machine.")
]
Memory = Annotated[
    int | None,
    typer.Option(
        parser=TypeAdapter(ByteSize).validate_python,
        metavar="SIZE",
        help="Forecast the cache for a machine with this much memory, such as 256GB.",
    ),
]


def forecast_text(forecast: dict[str, Any] | None) -> str:

    if forecast is None:
        return "none"
    ranks, reason = forecast["ranks"], forecast["why_not_shared"]
    lines = [
        f"about {megabytes(forecast['bytes'])}, of which {_percent(forecast['share_in_memory'])} "
        f"fits in {megabytes(forecast['memory_budget'])} of memory"
    ]
    if ranks > 1:
        lines[0] += f", split among {ranks} ranks: {reason}" if reason else f" for {ranks} ranks"
    if (budget := forecast["folder_budget"]) is not None:
        lines.append(f"{_percent(forecast['share_in_folder'])} fits in {megabytes(budget)} on disk")
    if added := forecast["lines_to_add"]:
        share = _percent(forecast["share_in_memory_then"])
        lines.append(f"{share} would fit in memory with these stages, which change the pixels:")
        lines += [f"  - {line}" for line in added]
        lines.append("Put scale right after loading, and compress before the first random stage.")
    return "\n".join(lines)


def _percent(share: float) -> str:
    """Rounded down, so that 100% means all."""
    return f"{int(100 * share)}%"


@app.command()
def fill(
    spec: Spec, split: Split = None, settings: Settings = None, plugins: Plugins = None
) -> None:
    """Decode a spec's files into its cache.dir ahead of training."""
    recipes = read_recipes(spec, settings, plugins)
    names = [
        name
        for name in ([split] if split else recipes.by_split)
        if getattr(recipes.choose(name).settings.cache, "dir", None)
    ]
    if not names:
        raise SpecError(
            f"{spec} has no cache folder. Add `cache: {{dir: ...}}`, or --set cache.dir=..."
        )
    from batchwright.inspection.sweep import fill_cache

    # All are open at once, so that one does not make room by deleting another.
    for name, pipeline in open_each(recipes, names).items():
        with progress("Filling", pipeline.num_samples) as advance:
            skipped = fill_cache(pipeline, advance)
        for reason in skipped:
            say(f"skipped: {reason}")
        info, count = pipeline.cache_info(), len(pipeline.index.all_rows())
        held = f"{info.samples / count:.0%} of {count:,} samples"
        say(f"{name or 'all'}: {held}, in {megabytes(info.bytes)}")


@app.command()
def show(folder: Folder, as_json: AsJson = False) -> None:
    """List the caches in a folder."""

    caches = [(it.key, it.size, it.entries()) for it in stores_in(str(folder))]
    if as_json:
        print_json([{"key": key, "bytes": size, "samples": held} for key, size, held in caches])
        return
    print_table((key, megabytes(size), f"{held:,} samples") for key, size, held in caches)
    say(f"{len(caches)} cache(s), {megabytes(sum(size for _, size, _ in caches))}")


@app.command()
def clear(folder: Folder) -> None:
    """Delete the caches in a folder, and nothing else."""

    for cache in (caches := stores_in(str(folder))):
        cache.delete()
    say(f"Deleted {len(caches)} cache(s).")
