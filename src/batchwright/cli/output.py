"""Printing. Names from users' files are shown as text, never as markup or terminal codes."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text


def plain(text: object, style: str = "") -> Text:
    return Text(
        "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text)), style
    )


def say(text: object = "", style: str = "", stderr: bool = False) -> None:
    Console(stderr=stderr, soft_wrap=True).print(plain(text, style))


def complain(text: object) -> None:
    say(text, "red", stderr=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=str))


def print_table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> None:
    table = Table(*header, box=None, show_header=bool(header), padding=(0, 0, 0, 2))
    for first, *rest in rows:
        table.add_row(plain(first, "cyan"), *map(plain, rest))
    for column in table.columns:
        column.overflow = "fold"
    Console().print(table)


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """A bar on standard error, if that is a terminal. Without a total it only pulses."""
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        yield partial(bar.advance, bar.add_task(description, total=total))


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.{0 if size >= 1e7 else 1}f} MB"
