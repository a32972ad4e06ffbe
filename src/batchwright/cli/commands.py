"""The commands that work on specs and components."""

from pathlib import Path
from typing import Annotated

import typer

from batchwright import __version__, registry
from batchwright.cli import cache, check, demo, export, reference, starter
from batchwright.cli.cache import Memory, Ranks, forecast_text
from batchwright.cli.options import (
    AsJson,
    Picture,
    Plugins,
    Settings,
    Spec,
    Split,
    load_plugins,
    open_pipeline,
    read_recipes,
)
from batchwright.cli.output import megabytes, print_json, print_table, progress, say
from batchwright.errors import SpecError, suggest
from batchwright.specs.documents.schema import json_schema

app = typer.Typer(
    help=f"Check, picture and profile PyTorch data pipelines (version {__version__}).",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


app.command()(starter.init)
app.command()(check.check)


@app.command()
def preview(
    spec: Spec,
    out: Picture = Path("preview.png"),
    split: Split = None,
    stages: Annotated[
        bool, typer.Option("--stages", help="Show one sample after each stage.")
    ] = False,
    step: Annotated[int, typer.Option(min=0)] = 0,
    epoch: Annotated[int, typer.Option(min=0)] = 0,
    settings: Settings = None,
    plugins: Plugins = None,
) -> None:
    """Draw a labelled sheet of a batch or an episode."""
    if out.suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp"):
        raise SpecError(f"--out {out}: give a name that ends in .png, .jpg or .webp.")
    recipes = read_recipes(spec, settings, plugins)
    with progress("Drawing"), open_pipeline(recipes, split) as pipeline:
        from batchwright.pipelines.preview import picture, stage_by_stage

        if step >= len(pipeline):
            raise SpecError(f"--step {step}: an epoch has steps 0 to {len(pipeline) - 1}.")
        (stage_by_stage(pipeline) if stages else picture(pipeline, step, epoch)).save(out)
    say(f"Wrote {out}.")


@app.command()
def profile(
    spec: Spec,
    split: Split = None,
    seconds: Annotated[float, typer.Option(min=0.01, help="How long to measure.")] = 5,
    ranks: Ranks = None,
    memory: Memory = None,
    settings: Settings = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Measure the rate, the time in each stage, the cache and the memory."""
    recipes = read_recipes(spec, settings, plugins)
    with progress("Measuring"), open_pipeline(recipes, split) as pipeline:
        from batchwright.cli.cache_forecast import forecast
        from batchwright.inspection import profiling

        report = profiling.profile(pipeline, seconds)
        report["cache_forecast"] = forecast(pipeline, ranks, memory)
    if as_json:
        print_json(report)
        return
    hits = report["cache_hit_rate"]
    later = (
        f"{report['steps_per_second']:,.1f} steps/s, {report['samples_per_second']:,.0f} samples/s"
    )
    rows = [
        ("first pass", f"{report['first_pass_steps_per_second']:,.1f} steps/s"),
        ("later passes", f"{later} ({report['mode']})"),
        (
            "cache",
            "none" if hits is None else f"{hits:.0%} hits, {megabytes(report['cache_bytes'])}",
        ),
        ("whole set", forecast_text(report["cache_forecast"])),
        ("peak memory", f"{megabytes(report['peak_memory_bytes'])} in the main process"),
        ("bottleneck", f"{report['first_pass_bottleneck']}, and later {report['bottleneck']}"),
    ]
    print_table(rows)
    for title, times in (
        ("first pass, on one core", report["first_pass_milliseconds_per_step"]),
        ("later passes, on one core", report["milliseconds_per_step"]),
    ):
        say()
        total = sum(times.values())
        lines = ((name, f"{time:9.3f}", f"{time / total:4.0%}") for name, time in times.items())
        print_table(lines, (title, "ms a step", "share"))


@app.command("list")
def list_components(
    name: Annotated[str | None, typer.Argument(help="A component to show in full.")] = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print a reference page.")] = False,
) -> None:
    """Show the components, their arguments and their packages."""
    load_plugins(plugins)
    catalog = registry.catalog
    entries = reference.in_order(catalog.matching(name) if name else catalog.entries())
    broken = [
        f"the plugin {package} failed to load: {cause}" for package, cause in catalog.broken.items()
    ]
    if not entries:
        advice = suggest(name, (entry.component.name for entry in catalog.entries()))
        raise SpecError("\n".join([f"there is no component {name!r}. {advice}", *broken]))
    if markdown:
        print(reference.markdown(entries), end="")
        return
    items = list(map(reference.describe, entries))
    if as_json:
        print_json({"components": items, "broken": catalog.broken})
        return
    for item in items if name else ():
        say(f"{item['name']}: a {item['kind']} from {item['package']}", "bold")
        say(
            f"{item['doc']}\n"
            + (f"\nTraits: {', '.join(item['traits'])}\n" if item["traits"] else "")
        )
        if item["arguments"]:
            print_table(
                (list(argument.values()) for argument in item["arguments"]),
                ("argument", "type", "default"),
            )
    if not name:
        rows = [
            (it["name"], it["kind"], it["package"], ", ".join(a["name"] for a in it["arguments"]))
            for it in items
        ]
        print_table(rows, ("name", "kind", "package", "arguments"))
    for message in broken:
        say(message, "red")


@app.command()
def schema(plugins: Plugins = None) -> None:
    """Print the JSON Schema of specs, for an editor to complete and check them."""
    load_plugins(plugins)
    print_json(json_schema())


app.command()(export.export)
app.command()(demo.demo)
app.add_typer(cache.app, name="cache")
