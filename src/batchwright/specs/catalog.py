"""Every component that is installed or registered, and the plugins that failed to load."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from importlib import import_module, metadata
from typing import Any, NamedTuple

import pluggy

from batchwright.errors import BatchwrightError, PluginError, SpecError, explain, suggest
from batchwright.specs import hooks
from batchwright.specs.components import Component, Kind
from batchwright.specs.hooks import ClassFacts
from batchwright.specs.recognition import Download, Guess
from batchwright.specs.spec import SplitSpec

BUILT_IN = "batchwright"
LOCAL = "local"


class Entry(NamedTuple):
    package: str
    component: Component

    @property
    def qualified_name(self) -> str:
        return f"{self.package}:{self.component.name}"


class _Installed(NamedTuple):
    entries: list[Entry]
    broken: dict[str, str]
    hooks: dict[str, pluggy.HookRelay]


class Catalog:
    def __init__(self) -> None:
        self._registered: dict[tuple[Kind, str], Entry] = {}

    def register(self, component: Component) -> None:
        """Add a local component. One of the same name is replaced, as when a cell is run again."""
        _require_component(component)
        self._registered[component.kind, component.name] = Entry(LOCAL, component)

    def entries(self, kind: Kind | None = None) -> list[Entry]:
        found = [*self._installed.entries, *self._registered.values()]
        return [entry for entry in found if kind in (None, entry.component.kind)]

    @property
    def broken(self) -> dict[str, str]:
        """The cause of failure, by package."""
        return self._installed.broken

    def matching(self, name: str, kind: Kind | None = None) -> list[Entry]:
        return [e for e in self.entries(kind) if name in (e.component.name, e.qualified_name)]

    def find(self, kind: Kind, name: str) -> Entry:
        matches = self.matching(name, kind)
        if len(matches) == 1:
            return matches[0]
        if matches:
            choices = " or ".join(entry.qualified_name for entry in matches)
            raise SpecError(f"more than one package offers the {kind} {name!r}. Write {choices}.")
        if others := self.matching(name):
            raise SpecError(f"{name!r} is a {others[0].component.kind}, but a {kind} belongs here.")
        names = [e.qualified_name if ":" in name else e.component.name for e in self.entries(kind)]
        meant = [
            e.component.name for e in self.entries(kind) if name in e.component.traits.known_as
        ]
        advice = f"Did you mean {meant[0]!r}?" if meant else suggest(name, names)
        causes = "".join(
            f" It may belong to the plugin {package}, which failed to load: {cause}"
            for package, cause in self.broken.items()
        )
        raise SpecError(f"there is no {kind} {name!r}. {advice}{causes}")

    def shortest_name(self, entry: Entry) -> str:
        is_unique = len(self.matching(entry.component.name, entry.component.kind)) == 1
        return entry.component.name if is_unique else entry.qualified_name

    def opener_of(self, data: Any, spec: SplitSpec) -> partial[Any] | None:
        """A dataset component bound to `data`, if a package offers one."""
        for place, offer in self._answers("dataset", partial, data=data, spec=spec):
            if offer.args or not isinstance(offer.func, Component) or offer.func.kind != "dataset":
                raise PluginError(f"{place} must bind a dataset component, by keywords alone.")
            return offer
        return None

    def recognise(self, download: Download) -> Guess | None:
        """How to read a download, if a package knows its layout."""
        return next((it for _, it in self._answers("recognise", Guess, download=download)), None)

    def class_facts(self, classes: Sequence[str]) -> ClassFacts:
        """All that is declared. A group counts only if the dataset has all its members."""
        groups, variants, known = dict[str, Sequence[str]](), dict[str, str](), set(classes)
        for _, facts in self._answers("classes", ClassFacts, classes=classes):
            groups = {name: it for name, it in facts.groups.items() if known >= {*it}} | groups
            variants = {**facts.variants, **variants}
        return ClassFacts(groups, variants)

    def _answers[Answer](
        self, hook: str, kind: type[Answer], **arguments: Any
    ) -> Iterator[tuple[str, Answer]]:
        """Each package's answer to an optional hook, and whose it is. The built-ins come last."""
        for package, relay in reversed(self._installed.hooks.items()):
            place = f"batchwright_{hook} of {package}"
            try:
                answer = getattr(relay, f"batchwright_{hook}")(**arguments)
            except BatchwrightError:
                raise
            except Exception as error:
                raise PluginError(f"{place} failed: {explain(error)}") from error
            if isinstance(answer, kind):
                yield place, answer
            elif answer is not None:
                raise PluginError(f"{place} must give a {kind.__name__} or None.")

    @cached_property
    def _installed(self) -> _Installed:
        relays = {BUILT_IN: _hooks_of(import_module("batchwright.plugins"))}
        entries = _components_of(BUILT_IN, relays[BUILT_IN])
        broken = {}
        for point in metadata.entry_points(group=hooks.GROUP):
            package = point.dist.name if point.dist else point.name
            try:
                entries += _components_of(package, relay := _hooks_of(point.load()))
                relays[f"{package} ({point.name})"] = relay
            except (Exception, SystemExit) as error:  # One bad plugin must not stop the rest.
                broken[package] = explain(error)
        return _Installed(entries, broken, relays)


def _hooks_of(plugin: Any) -> pluggy.HookRelay:
    manager = pluggy.PluginManager(hooks.GROUP)
    manager.add_hookspecs(hooks)
    manager.register(plugin)
    manager.check_pending()
    return manager.hook


def _components_of(package: str, relay: pluggy.HookRelay) -> list[Entry]:
    offers = relay.batchwright_components()
    if not offers:
        raise PluginError("it has no `@hookimpl def batchwright_components()` that returns a list")
    return [Entry(package, _require_component(item)) for offer in offers for item in offer]


def _require_component(item: object) -> Component:
    if not isinstance(item, Component):
        raise PluginError(
            f"{getattr(item, '__name__', item)!r} is not a component. Decorate it with "
            "@batchwright.transform, @batchwright.dataset, @batchwright.sampler or "
            "@batchwright.collate."
        )
    return item


catalog = Catalog()
