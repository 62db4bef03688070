"""Makes the same random changes and calls on a raw subject and on its cured twins.

python benchmarks/pool_machine.py --steps 100000

Every answer must agree, and so must all that the subject did to the world outside it.
"""

import argparse
import asyncio
import copy
import json
import logging
import operator
import pickle
import time
import warnings
from collections import Counter, OrderedDict, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from types import SimpleNamespace
from unittest import mock

import hypothesis
from hypothesis import stateful
from hypothesis import strategies as st
from tokenizers import AddedToken, decoders, normalizers, pre_tokenizers, processors

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import lease, make_thread_safe, with_cache
from tokstress_scenarios.controls.raw import translator

CURES = {
    "queue": lambda subject: make_thread_safe(subject, "queue"),
    "thread-local, cached": lambda subject: with_cache(make_thread_safe(subject, "thread-local")),
    "lock": lambda subject: make_thread_safe(subject, "lock"),
    "fast": lambda subject: make_thread_safe(subject, "fast", cache_bytes=1 << 20),
}
TOKENS = st.sampled_from(["<new>", "<Big>", "[unused0]", "hello", "rain", "é", "<pad>", "two words"])
TEXT = " HELLO hello <new> <Big> <big> [unused0] [CLS] </s> café, two words in the rain "
LONG_TEXT = TEXT * 2
"""Long enough for the shortcuts of `fast`."""
SIDES, SMALL = st.sampled_from(["left", "right"]), st.integers(2, 9)
STEPS_PER_RUN = 50


class World:
    """What the caller gave the subject, and can see by itself."""

    def __init__(self):
        self.sent, self.store, self.billed, self.rules = [], {}, 0, OrderedDict(rain="snow")

    def charge(self, amount):
        self.billed += amount

    def seen(self):
        return len(self.sent), self.sent[-3:], dict(self.store), self.billed


class Work:
    """Methods of a user's, with state of their own and effects outside."""

    def start(self, world):
        self.sent, self.store, self.charge, self.rules = world.sent, world.store, world.charge, world.rules
        self.cfg, self.recent, self.failures = SimpleNamespace(n=40), deque(maxlen=3), 0

    def ids(self, text):
        for old, new in self.rules.items():
            text = text.replace(old, new)
        return self.tokenizer(" ".join([text, *self.recent]))["input_ids"][: self.cfg.n]

    def index(self, word):
        self.store[word] = ids = self.ids(word)
        self.charge(len(ids))
        return self.failures

    def send_then_fail(self, word):
        self.sent.append(word)
        self.failures += 1
        raise ValueError(word)

    def fan_out(self, words):
        with ThreadPoolExecutor(2) as threads:
            return list(threads.map(self.ids, words))

    async def learn(self, token, n):
        self.sent.append(token)
        await asyncio.sleep(0)
        self.cfg.n = n
        return self.tokenizer.add_tokens([token])

    def stream(self, words):
        for word in words:
            self.recent.append(word)
            self.charge(1)
            yield self.ids(word)

    @contextmanager
    def limited(self, n):
        old, self.cfg.n = self.cfg.n, n
        try:
            yield
        finally:
            self.cfg.n = old

    def __del__(self):
        self.sent.append("closed")


class Service(Work):
    """It holds a tokenizer."""

    def __init__(self, tokenizer):
        self.tokenizer = tokenizer


class Wrapper(Service):
    """It passes for a tokenizer."""

    def encode(self, text, **options):
        self.charge(1)
        return self.tokenizer.encode(text, **options)


@cache
def subclass_of(cls):
    made = type("Subclass", (Work, cls), {"tokenizer": property(lambda self: self), "__module__": __name__})
    globals()["Subclass"] = made  # for pickle
    return made


def as_subclass(tokenizer):
    new = object.__new__(subclass_of(type(tokenizer)))
    vars(new).update(vars(tokenizer))
    return new


def pretrained(name):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(name)


SUBJECTS = {
    # The tokenizer, what is built around it, and its share of the steps. Real ones are slow to copy.
    "bpe": (lambda: builtin_tokenizer("bpe"), None, 14),
    "wordpiece": (lambda: builtin_tokenizer("wordpiece"), None, 14),
    "unigram": (lambda: builtin_tokenizer("unigram"), None, 10),
    "translator": (translator, None, 10),
    "service": (lambda: builtin_tokenizer("wordpiece"), Service, 14),
    "wrapper": (lambda: builtin_tokenizer("bpe"), Wrapper, 14),
    "subclass": (lambda: builtin_tokenizer("wordpiece"), as_subclass, 14),
    "BERT": (lambda: pretrained("google-bert/bert-base-uncased"), None, 4),
    "T5": (lambda: pretrained("google-t5/t5-small"), None, 3),
    "gpt2": (lambda: pretrained("openai-community/gpt2"), None, 3),
}


class Caller:
    """One of the twins, its world, and the references that its caller holds on to."""

    def __init__(self, subject, world=None):
        self.subject, self.world, self.held = subject, world or World(), {}

    @property
    def tok(self):
        return self.subject.tokenizer if isinstance(self.subject, Service) else self.subject

    def get(self, path, anew):
        if anew or path not in self.held:
            self.held[path] = operator.attrgetter(path)(self.subject if path == "cfg" else self.tok)
        return self.held[path]


def answer(action, caller):
    try:
        return action(caller)
    except Exception as error:
        return type(error).__name__


def everything(caller):
    tok = caller.tok
    ids = tok.encode(LONG_TEXT)
    return [
        answer(lambda _: dict(tok([TEXT[:24], "rain"], padding=True, truncation=True, max_length=6)), caller),
        (ids, tok.decode(ids[:30], skip_special_tokens=True)),
        (len(tok), tok.pad_token_id, tok.padding_side, set(tok.all_special_ids)),
        caller.world.seen(),
    ]


def machine(name, made):
    """`made` counts the steps by rule."""
    make_tokenizer, dress, _ = SUBJECTS[name]
    first = make_tokenizer()
    first.model_input_names = [*first.model_input_names]  # transformers 4 shares the class's list
    stored, at_first = pickle.dumps(first), everything(Caller(first))
    other_thread = ThreadPoolExecutor(1)

    def caller(cure):
        if dress is None and cure is not None:
            return Caller(cure(first))
        subject, world = (dress or (lambda tok: tok))(pickle.loads(stored)), World()
        if dress:
            subject.start(world)
        return Caller(cure(subject) if cure else subject, world)

    anyhow = {"anew": st.booleans()}
    for_users = stateful.precondition(lambda _: dress is not None)
    # Reading the backend ends the replicas, so each run has a stretch without.
    on_backend = stateful.precondition(lambda self: self.steps >= self.backend_from)

    class Twins(stateful.RuleBasedStateMachine):
        steps, backend_from = 0, 0

        @stateful.initialize(
            cures=st.lists(st.sampled_from(list(CURES)), min_size=2, max_size=2, unique=True),
            backend_from=st.sampled_from([0, 15, 30, STEPS_PER_RUN]),
        )
        def build(self, cures, backend_from):
            self.callers = [caller(None), *(caller(CURES[each]) for each in cures)]
            self.backend_from = backend_from

        def step(self, rule, action):
            made[rule] += 1
            self.steps += 1

            def answers():
                return [(answer(action, each), everything(each)) for each in self.callers]

            raw, *cured = other_thread.submit(answers).result() if self.steps % 4 == 0 else answers()
            assert cured == [raw] * len(cured), (raw, cured)

        def teardown(self):
            assert everything(Caller(first)) == at_first  # the argument stays as it was

        @stateful.rule(length=SMALL, padding=st.sampled_from([False, "max_length"]), split=st.booleans())
        def call(self, length, padding, split):
            options = {"max_length": length, "padding": padding, "split_special_tokens": split}
            self.step("call", lambda c: c.tok.encode(TEXT, truncation=True, **options))

        @stateful.rule(with_source=st.booleans())
        def call_with_a_target(self, with_source):
            self.step(
                "call with a target", lambda c: dict(c.tok(TEXT if with_source else None, text_target="rain"))
            )

        @stateful.rule()
        def call_that_raises(self):
            self.step("call that raises", lambda c: c.tok(7, truncation=True, max_length=3))

        @stateful.rule(
            setting=st.tuples(st.sampled_from(["padding_side", "truncation_side"]), SIDES)
            | st.tuples(st.just("model_max_length"), SMALL)
            | st.tuples(st.sampled_from(["pad_token", "eos_token"]), TOKENS)
            | st.tuples(st.just("src_lang"), st.sampled_from(["eng_Latn", "fra_Latn"]))
            | st.tuples(st.just("split_special_tokens"), st.booleans()),
            through_dict=st.booleans(),
        )
        def set_attribute(self, setting, through_dict):
            def action(c):
                if through_dict and setting[0] in vars(c.tok):
                    vars(c.tok)[setting[0]] = setting[1]
                else:
                    setattr(c.tok, *setting)

            self.step("set an attribute", action)

        @stateful.rule(token=TOKENS, special=st.booleans(), strips=st.booleans())
        def add_token(self, token, special, strips):
            def action(c):
                added = AddedToken(token, lstrip=strips, special=special)
                return (
                    c.tok.add_special_tokens({"mask_token": added}) if special else c.tok.add_tokens([added])
                )

            self.step("add a token", action)

        @stateful.rule(
            name=st.sampled_from(["token_type_ids", "attention_mask"]), mine=st.booleans(), **anyhow
        )
        def edit_input_names(self, name, mine, anew):
            def action(c):
                if mine:  # a list that the caller stores, and edits later
                    c.tok.model_input_names = c.held["model_input_names"] = ["input_ids"]
                names = c.get("model_input_names", anew)
                names.remove(name) if name in names else names.append(name)

            self.step("edit a list", action)

        @stateful.rule(name=st.sampled_from(["encode", "_encode_plus", "tokenize", "convert_tokens_to_ids"]))
        def patch_a_method(self, name):
            def action(c):
                with mock.patch.object(c.tok, name, wraps=getattr(c.tok, name)) as spy:
                    return c.tok.encode("rain"), c.tok.tokenize("rain"), spy.call_count > 0 or name[0] == "c"

            self.step("patch a method", action)

        @stateful.rule(token=TOKENS, side=SIDES, fails=st.booleans(), natively=st.booleans())
        def change_in_a_lease(self, token, side, fails, natively):
            def action(c):
                if c is self.callers[0]:
                    return
                with suppress(KeyError), lease(c.tok) as own:
                    own.truncation_side = side
                    assert own.encode(TEXT, max_length=4, truncation=True)
                    if natively and self.steps % 4 == 0:
                        own.backend_tokenizer.enable_truncation(3)
                    if issubclass(type(own), own.__class__):  # it is a copy, and no proxy
                        own.model_input_names.clear()
                        own.add_tokens([token])
                        if natively and self.steps % 4 == 0:
                            own.backend_tokenizer.normalizer = normalizers.Replace("l", "L")
                            edit(own.backend_tokenizer.model, True)
                    if fails:
                        raise KeyError

            self.step("change in a lease", action)

        @stateful.precondition(lambda self: self.steps % 16 == 15)
        @stateful.rule(how=st.sampled_from([copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))]))
        def copy_it(self, how):
            self.step("copy it", lambda c: everything(Caller(how(c.subject))))

        @on_backend
        @stateful.rule(token=TOKENS, special=st.booleans(), **anyhow)
        def add_token_to_backend(self, token, special, anew):
            method = operator.methodcaller("add_special_tokens" if special else "add_tokens", [token])
            self.step("add a token to the backend", lambda c: method(c.get("backend_tokenizer", anew)))

        @on_backend
        @stateful.rule(
            new=st.sampled_from(["Lowercase", "Strip", "NFD", "Whitespace", "Digits", "Fuse", "Template"]),
            chained=st.booleans(),
            **anyhow,
        )
        def replace_component(self, new, chained, anew):
            def action(c):
                backend = c.get("backend_tokenizer", anew)
                if new == "Template":
                    backend.post_processor = processors.TemplateProcessing("$A X", None, [("X", 7 + chained)])
                elif new == "Fuse":
                    backend.decoder = decoders.Fuse() if chained else decoders.Metaspace()
                else:
                    module = normalizers if hasattr(normalizers, new) else pre_tokenizers
                    name = module.__name__.rpartition(".")[2][:-1]
                    before = c.held.setdefault(f"first {name}", getattr(backend, name))
                    kept = [before] if before is not None and chained else []
                    setattr(backend, name, module.Sequence([*kept, getattr(module, new)()]))

            self.step("replace a component", action)

        @on_backend
        @stateful.rule(name=st.sampled_from(["normalizer", "pre_tokenizer", "decoder"]), **anyhow)
        def edit_component(self, name, anew):
            def action(c):
                part = c.get(f"backend_tokenizer.{name}", anew)
                with suppress(TypeError, IndexError):
                    part = part[0]
                for flag in (
                    "lowercase",
                    "add_prefix_space",
                    "left",
                    "cleanup",
                    "individual_digits",
                    "split",
                ):
                    if type(getattr(part, flag, None)) is bool:
                        setattr(part, flag, not getattr(part, flag))

            self.step("edit a component in place", action)

        @on_backend
        @stateful.rule(on=st.booleans(), **anyhow)
        def edit_model(self, on, anew):
            self.step("edit the model", lambda c: edit(c.get("backend_tokenizer.model", anew), on))

        @for_users
        @stateful.rule(word=TOKENS, n=SMALL, how=st.integers(0, 3), **anyhow)
        def edit_its_state(self, word, n, how, anew):
            edits = [
                lambda c: setattr(c.get("cfg", anew), "n", 4 * n),
                lambda c: c.world.rules.update({word: "rain"}),
                lambda c: c.world.rules.move_to_end("rain"),
                lambda c: c.subject.recent.append(word),
            ]
            self.step("edit its state", lambda c: (edits[how](c), c.subject.ids("rain " + word)))

        @for_users
        @stateful.rule(word=TOKENS, n=SMALL, how=st.integers(0, 6))
        def use_its_own_method(self, word, n, how):
            def within_block(c):
                with c.subject.limited(n):
                    return c.subject.ids(TEXT)

            uses = [
                lambda c: c.subject.index(word),
                lambda c: c.subject.send_then_fail(word),
                lambda c: c.subject.fan_out([word, TEXT]),
                lambda c: asyncio.run(c.subject.learn(word, 4 * n)),
                lambda c: next(c.subject.stream([word, "rain"])),
                lambda c: c.subject.encode(word),
                within_block,
            ]
            self.step("use its own method", uses[how])

    return Twins


def edit(model, on):
    """In ways that give the same ids each time."""
    if hasattr(model, "dropout"):
        model.dropout = 1.0 if on else None
    elif hasattr(model, "max_input_chars_per_word"):
        model.max_input_chars_per_word = 4 if on else 100


def run(name, steps, seed):
    """The steps that were made, by rule. Raises AssertionError, with the history, at a difference."""
    made = Counter()
    twins = machine(name, made)
    settings = hypothesis.settings(
        max_examples=min(40, 1 + steps // STEPS_PER_RUN),
        stateful_step_count=STEPS_PER_RUN,
        deadline=None,
        database=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    while made.total() < steps:
        stateful.run_state_machine_as_test(
            hypothesis.seed(f"{seed} {made.total()}")(twins), settings=settings
        )
    return made


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subjects", nargs="*", default=list(SUBJECTS), help=", ".join(SUBJECTS))
    parser.add_argument("--steps", type=int, default=100_000, help="in all, shared among the subjects")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    logging.disable(logging.ERROR)
    warnings.simplefilter("ignore", UserWarning)
    shares = sum(SUBJECTS[name][2] for name in options.subjects)
    for name in options.subjects:
        started = time.monotonic()
        made = run(name, -(-options.steps * SUBJECTS[name][2] // shares), options.seed)
        print(f"{name}: no difference in {made.total():,} steps, {time.monotonic() - started:.0f} s")
        print(f"  {json.dumps(dict(made.most_common()))}", flush=True)


if __name__ == "__main__":
    main()
