"""Works out what a run is to do: one `Check` for each subject, from the configuration and the options."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from functools import cache
from typing import Any

from tokstress._core.errors import UsageError
from tokstress._core.report import Shard
from tokstress._core.settings import Settings, Waiver
from tokstress._core.subject import DEFAULT_TARGET, Recipe
from tokstress._run import discovery
from tokstress._run.discovery import Scenario
from tokstress._run.inputs import corpus
from tokstress._run.inputs.configuration import Configuration
from tokstress._run.targets import recipe_for
from tokstress._subjects import declared
from tokstress._transports import registry

WATCH = "watch"
"""The `target` of a waiver that applies to `tokstress watch`."""
_RECIPE_OPTIONS = (
    "trust_remote_code",
    "sharing",
    "vocab_size",
    "device",
    "logits_width",
    "prompt_ids",
    "leading_ids",
    "engine",
    "params",
    "against",
    "python",
    "against_python",
    "requests",
)


@dataclass(frozen=True)
class Check:
    """One subject's part of a run, as data that can be sent to a worker."""

    recipe: Recipe
    settings: Settings
    patterns: tuple[str, ...]
    ids: tuple[str, ...]
    """The ids of the scenarios to run: all that the patterns choose, or a shard's share of them."""
    shard: Shard | None = None

    def scenarios(self) -> list[Scenario]:
        known = {each.id: each for each in discovery.select(self.patterns)}
        if missing := [name for name in self.ids if name not in known]:
            raise UsageError(f"the scenario {missing[0]} is not installed on this worker")
        return [known[name] for name in self.ids]


def _layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for layer in layers:
        if "corpus" in layer:  # options such as corpus_field describe the earlier file, and not this one
            options = {key: value for key, value in options.items() if not key.startswith("corpus_")}
        options |= layer
    return options


def options_for(configuration: Configuration, target: object, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return a target's options.

    Given options override the subject's keys, which override the general keys.
    """
    own = next((each for each in configuration.subjects if each["target"] == target), {})
    return _layered(configuration.options, own, given)


def inputs(configuration: Configuration, given: Mapping[str, Any]) -> list[str]:
    """Return the paths of the files that a run with these options reads."""
    tables = (given, configuration.options, *configuration.subjects)
    paths = [configuration.path, *(each.get(key) for each in tables for key in ("corpus", "requests"))]
    return [path for path in paths if path]


def settings_of(options: Mapping[str, Any], sample: Callable[..., corpus.Sample] = corpus.sample) -> Settings:
    names = {each.name for each in fields(Settings)}
    chosen = {name: value for name, value in options.items() if name in names and value is not None}
    chosen |= {name: tuple(value) for name, value in chosen.items() if isinstance(value, list)}
    settings = Settings(**chosen)
    registry.require_installed(settings.transports)
    for source in settings.calls:
        declared.methods_of(source)
    if options.get("corpus") is None:
        return settings
    drawn = sample(corpus.Source.from_options(options), settings.seed)
    return replace(settings, texts=drawn.texts, notes=(*settings.notes, drawn.note))


def recipe_of(
    configuration: Configuration, target: object, strategy: str, options: Mapping[str, Any]
) -> Recipe:
    """Return a target's recipe. A configured subject is looked for beside the configuration file."""
    keywords = {name: options[name] for name in _RECIPE_OPTIONS if options.get(name) is not None}
    if str(requests := keywords.get("requests", "")).endswith(".py") and os.path.isfile(requests):
        # a configured subject is located from another folder
        keywords["requests"] = os.path.abspath(requests)
    configured = [each.get("strategies", ()) for each in (configuration.options, *configuration.subjects)]
    if not any(each["target"] == target for each in configuration.subjects):
        recipe = recipe_for(target, strategy, **keywords)
        is_configured_strategy = ":" in strategy and any(strategy in names for names in configured)
        return (
            replace(recipe, roots=(*recipe.roots, configuration.folder)) if is_configured_strategy else recipe
        )
    try:
        with contextlib.chdir(configuration.folder):
            recipe = recipe_for(target, strategy, **keywords)
        _require_unshadowed(recipe, configuration.folder)
    except UsageError as error:
        raise UsageError(f"the subject {target} of {configuration.path}: {error}") from None
    return recipe


def _require_unshadowed(recipe: Recipe, folder: str) -> None:
    """Refuse a subject if children would load another of the same name from the current folder."""
    home = recipe.target.rpartition(":")[0] if recipe.source in ("file", "module") else recipe.target
    top = home.partition(".")[0]
    names = (top, f"{top}.py") if recipe.source == "module" else (os.path.expanduser(home),)
    for name in names:
        theirs = os.path.join(folder, name)
        if os.path.exists(name) and os.path.exists(theirs) and not os.path.samefile(name, theirs):
            raise UsageError(f"the current folder has another {name}; run this in {folder}")


def checks(
    configuration: Configuration,
    targets: Sequence[object],
    given: Mapping[str, Any],
    shard: str | None = None,
) -> list[Check]:
    """Return the run's checks.

    `given` has the user's options, under the names of the configuration's keys.
    """
    sample, select = cache(corpus.sample), cache(discovery.select)
    found = []
    for subject in _subjects(configuration, targets):
        options = _layered(configuration.options, subject, given)
        settings = settings_of(options, sample)
        patterns = tuple(options.get("scenarios", ()))
        ids = tuple(each.id for each in select(patterns))
        for strategy in options.get("strategies", ["none"]):
            recipe = recipe_of(configuration, subject["target"], strategy, options)
            if (check := Check(recipe, settings, patterns, ids)) not in found:
                found.append(check)
    found = _with_waivers(found, configuration, is_whole=not targets and "strategies" not in given)
    return found if shard is None else _shard(found, shard)


def _subjects(configuration: Configuration, targets: Sequence[object]) -> Iterator[Mapping[str, Any]]:
    if not targets:
        yield from configuration.subjects or [{"target": DEFAULT_TARGET}]
    for target in targets:
        configured = [each for each in configuration.subjects if each["target"] == target]
        yield from configured or [{"target": target}]


def _waiver(entry: Mapping[str, Any]) -> Waiver:
    ratios = entry.get("up_to", {})
    return Waiver(
        finding=entry["finding"],
        reason=entry["reason"],
        expires=str(entry["expires"]),
        scenarios=tuple(entry.get("scenarios", ())),
        up_to=tuple(ratios.items()) if isinstance(ratios, dict) else (("*", ratios),),
    )


def _note_if_expired(waiver: Waiver) -> str | None:
    if waiver.expires < datetime.now(UTC).date().isoformat():
        return f"the waiver of {waiver.finding} expired on {waiver.expires}, so it waives nothing"
    return None


def settings_for_watching(configuration: Configuration) -> Settings:
    """Return the settings for `watch`, with the waivers whose target is "watch" or is not given."""
    own = [_waiver(each) for each in configuration.waivers if each.get("target", WATCH) == WATCH]
    return Settings(
        waivers=[e for e in own if not _note_if_expired(e)], notes=[*filter(None, map(_note_if_expired, own))]
    )


def _with_waivers(found: list[Check], configuration: Configuration, *, is_whole: bool) -> list[Check]:
    for entry in configuration.waivers:
        if entry.get("target") == WATCH:
            continue
        waiver = _waiver(entry)
        owner = _owner(entry, configuration, found)
        places = [n for n, each in enumerate(found) if (each.recipe.target, each.recipe.strategy) == owner]
        if not (note := _note_if_expired(waiver)) and not places:
            note = f"the waiver of {waiver.finding} is unused: no subject is {owner[0]} [{owner[1]}]"
        if not places and is_whole:  # put the note in the first report
            places = [0]
        for place in places:
            old = found[place].settings
            more: Any = {"notes": (*old.notes, note)} if note else {"waivers": (*old.waivers, waiver)}
            found[place] = replace(found[place], settings=replace(old, **more))
    return found


def _owner(entry: Mapping[str, Any], configuration: Configuration, found: list[Check]) -> tuple[str, str]:
    """Return the target and the strategy that a waiver is for.

    A waiver must be for one subject, since another subject with the same fault would show the same id.
    """

    def only(key: str, choices: Sequence[str]) -> str:
        if key not in entry and len(set(choices)) > 1:
            raise UsageError(
                f"{configuration.path}: the waiver of {entry['finding']} must name its {key}, one of "
                f"{', '.join(dict.fromkeys(choices))}, or it could hide the same fault in another subject"
            )
        return str(entry.get(key, choices[0]))

    targets = [each["target"] for each in configuration.subjects] or [each.recipe.target for each in found]
    target = only("target", targets)
    subjects = [{**configuration.options, **each} for each in _subjects(configuration, [target])]
    return target, only("strategy", [name for each in subjects for name in each.get("strategies", ["none"])])


def _shard(whole: list[Check], which: str) -> list[Check]:
    """Return one shard of the checks.

    Scenarios are dealt out in turn, so each shard gets some of every family.
    """
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", which)
    index, count = map(int, match.groups()) if match else (0, 0)
    if not 1 <= index <= count:
        raise UsageError(f"a shard is I/N with I from 1 to N, such as 2/4; got {which!r}")
    asked = json.dumps([_identity(each) for each in whole])
    parts, dealt = [], 0
    for number, check in enumerate(whole):
        run = hashlib.sha256(f"{number} {asked}".encode()).hexdigest()[:16]
        ids = tuple(name for turn, name in enumerate(check.ids, dealt) if turn % count == index - 1)
        shard = Shard(index=index, count=count, run=run, scenarios=check.ids)
        parts.append(replace(check, ids=ids, shard=shard))
        dealt += len(check.ids)
    return parts


def _identity(check: Check) -> object:
    """Return the options that decide what a check tries and what passes, without paths or time limits."""
    recipe, settings = check.recipe, check.settings
    occasion = recipe.logits_width, recipe.prompt_ids, recipe.leading_ids
    return [
        [str(recipe), recipe.sharing, recipe.vocab_size, recipe.device, *(occasion if any(occasion) else ())],
        *([recipe.engine, recipe.params] if recipe.engine or recipe.params else ()),
        *([str(recipe.against)] if recipe.against else ()),
        *([os.path.basename(recipe.requests)] if recipe.requests else ()),
        [check.ids, sorted(set(check.patterns) & set(check.ids))],
        [
            settings.seed,
            settings.frozen,
            registry.select(settings.transports),
            settings.texts,
            settings.calls,
        ],
        [[each.finding, each.scenarios] for each in settings.waivers],
    ]
