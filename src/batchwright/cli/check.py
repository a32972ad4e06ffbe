"""The command that says what a spec will do, and what is wrong with it."""

from dataclasses import asdict
from typing import Annotated, Any, get_args

import typer

from batchwright import registry
from batchwright.cli.cache import Memory, Ranks, forecast_text
from batchwright.cli.options import AsJson, Plugins, Settings, Spec, Split, open_each, read_spec
from batchwright.cli.output import print_json, print_table, progress, say
from batchwright.errors import BatchwrightError, printable, some_of, suggest
from batchwright.inspection.problems import AdviceKind, Problem, ProblemKind
from batchwright.specs.documents.document import Document

_KINDS = (*get_args(ProblemKind), *get_args(AdviceKind))
_CASES_SHOWN, _CLASSES_SHOWN = 5, 10


def check(
    spec: Spec,
    split: Split = None,
    deep: Annotated[bool, typer.Option("--deep", help="Also read every file.")] = False,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="KIND", help="A kind of problem that is meant.")
    ] = None,
    ranks: Ranks = None,
    memory: Memory = None,
    settings: Settings = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Show what each split holds, and report mistakes. The exit status is 1 if there are any."""
    for kind in ignore or ():
        if kind not in _KINDS:
            raise typer.BadParameter(f"{kind!r}. {suggest(kind, _KINDS)}", param_hint="--ignore")
    try:
        splits, found = _examine(read_spec(spec, settings, plugins), split, deep, ranks, memory)
    except BatchwrightError as error:
        if not as_json:
            raise
        _print_json(str(error).splitlines(), {}, [], [])
        raise typer.Exit(1) from None
    found = [it for it in found if it.kind not in (ignore or ())]
    problems, advice = (
        [it for it in found if not it.is_advice],
        [it for it in found if it.is_advice],
    )
    if as_json:
        _print_json([], splits, problems, advice)
    else:
        for name, summary in splits.items():
            _print_split(name, summary)
        for problem in (*advice, *problems):
            print_problem(problem)
        if problems:
            say(f"Found {len(problems)} problem(s). If one is meant, pass --ignore KIND.", "red")
        else:
            say("No problems found.", "green")
    raise typer.Exit(1 if problems else 0)


def _examine(
    document: Document, split: str | None, deep: bool, ranks: int | None, memory: int | None
) -> tuple[dict[str, Any], list[Problem]]:
    recipes = registry.validate(document)
    names = [split] if split else list(recipes.by_split)
    for name in names if deep else ():  # One broken file must not hide the others.
        recipes.choose(name).settings.loader.on_error = "skip"
    with progress("Checking"):
        pipelines = open_each(recipes, names)
        from batchwright.cli.cache_forecast import forecast
        from batchwright.inspection.audit import audit
        from batchwright.inspection.report import examine

        parts = document.data.get("splits") or {}
        with_sampler = [it for it in names if (document.data | parts.get(it, {})).get("sampler")]
        splits, problems = examine(recipes, pipelines, with_sampler)
        for name, pipeline in pipelines.items():
            splits[name or "all"]["cache"] = forecast(pipeline, ranks, memory)
    if deep:
        with progress(
            "Reading every file", sum(it["samples"] for it in splits.values())
        ) as advance:
            problems += audit(pipelines, advance)
    for pipeline in pipelines.values():
        pipeline.close()
    return splits, problems


def _print_json(
    errors: list[str], splits: dict[str, Any], problems: list[Problem], advice: list[Problem]
) -> None:
    print_json(
        {
            "ok": not (errors or problems),
            "errors": errors,
            "problems": list(map(asdict, problems)),
            "advice": list(map(asdict, advice)),
            "splits": splits,
        }
    )


def _print_split(name: str, part: dict[str, Any]) -> None:
    say(f"{name}: {part['samples']:,} samples, {part['steps']:,} steps an epoch", "bold")
    rows = [("sampler", part["sampler"]), ("classes", _classes(part))]
    if left := part["left_out"]:
        kinds = some_of(
            [f"{count:,} {it or 'other'}" for it, count in left["by_extension"].items()]
        )
        shown = f"{left['count']:,} file(s): {kinds}; such as {some_of(left['examples'])}"
        rows.append(("left out", shown if left["count"] else "no files"))
    rows += [
        ("batch", "\n".join(f"{field}: {shape}" for field, shape in part["batch"].items())),
        ("plan", "\n".join(f"{row['op']}: {row['how']}" for row in part["plan"])),
        ("cache", forecast_text(part["cache"])),
        ("runs", part["runs"]),
    ]
    print_table(rows)


def _classes(part: dict[str, Any]) -> str:
    classes, counts = part["classes"] or [], part["class_counts"]
    if not counts or not any(counts):
        return f"{len(classes):,}: {some_of(classes)}" if classes and not counts else "none"
    each = [f"{name} ({count:,})" for name, count in zip(classes, counts, strict=False)]
    text = f"{len(counts):,}: {some_of(each, _CLASSES_SHOWN)}" if each else f"{len(counts):,}"
    if not 0 < len(each) <= _CLASSES_SHOWN:
        text += f"; {min(counts):,} to {max(counts):,} samples each"
    return text + (f"; {part['unlabelled']:,} unlabelled" if part["unlabelled"] else "")


def print_problem(problem: Problem, stderr: bool = False) -> None:
    word, style = ("advice", "yellow") if problem.is_advice else ("problem", "red")
    where = f" in {problem.split}" if problem.split else ""
    lines = [f"    {printable(' '.join(it.splitlines()))}" for it in problem.cases[:_CASES_SHOWN]]
    if (more := len(problem.cases) - _CASES_SHOWN) > 0:
        lines.append(f"    and {more:,} more, which `check --json` lists")
    say(f"{word}{where} [{problem.kind}]: {problem.message}.", style, stderr)
    say("\n".join([*lines, f"  {problem.remedy}"]), stderr=stderr)
