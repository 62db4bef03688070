"""Makes the same random changes and calls on a raw tokenizer and on each strategy. Every answer must agree.

python benchmarks/pool_machine.py --steps 100000
"""

import argparse
import asyncio
import copy
import json
import logging
import operator
import pickle
import time
from collections import Counter, OrderedDict, defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import hypothesis
from hypothesis import stateful
from hypothesis import strategies as st
from tokenizers import AddedToken, decoders, normalizers, pre_tokenizers, processors

from tokstress.wrappers import lease, make_thread_safe, with_cache

SUBJECTS = {
    "BERT": "google-bert/bert-base-uncased",
    "T5": "google-t5/t5-small",
    "gpt2": "openai-community/gpt2",
    "a class that holds one": "google-bert/bert-base-uncased",
}
STRATEGIES = (
    lambda tok: make_thread_safe(tok, "queue"),
    lambda tok: with_cache(make_thread_safe(tok, "thread-local")),
    lambda tok: make_thread_safe(tok, "lock"),
)
TOKENS = st.sampled_from(["<new>", "<Big>", "[unused0]", "hello", "rain", "é", "<pad>", "two words"])
TEXT = " HELLO hello <new> <Big> <big> [unused0] [CLS] </s> café, two words in the rain "
SIDES, SMALL = st.sampled_from(["left", "right"]), st.integers(2, 9)


class Service:
    """A user's class, with state at several depths and in several kinds of container."""

    __slots__ = ("__dict__", "suffix")

    def __init__(self, tokenizer):
        self.tokenizer, self.by_name, self.suffix = tokenizer, {"main": [tokenizer]}, ""
        self.cfg = SimpleNamespace(n=40, rules=OrderedDict(rain="snow"), tags=defaultdict(list))
        self.recent, self.banned = deque(maxlen=3), set()

    def encode(self, text, **options):
        for old, new in self.cfg.rules.items():
            text = text.replace(old, new)
        words = [text, *self.recent, *(tag for tags in self.cfg.tags.values() for tag in tags), self.suffix]
        ids = self.tokenizer.encode(" ".join(words), **options)
        return [each for each in ids if each not in self.banned][: self.cfg.n]

    async def count(self, text):
        return len(await asyncio.to_thread(self.encode, text))

    async def learn(self, token, n):
        await asyncio.sleep(0)
        self.cfg.n = n
        return self.tokenizer.add_tokens([token])

    def tag(self, key, word):
        self.cfg.tags[key].append(word)
        return self.cfg.tags[key]

    def stream(self, words):
        for word in words:
            self.recent.append(word)
            yield self.encode(word)

    @contextmanager
    def limited(self, n):
        old, self.cfg.n = self.cfg.n, n
        try:
            yield
        finally:
            self.cfg.n = old


class Caller:
    """One of the twins, and the references that its caller holds on to."""

    def __init__(self, subject):
        self.subject, self.held = subject, {}

    @property
    def tok(self):
        return self.subject.tokenizer if isinstance(self.subject, Service) else self.subject

    def get(self, path, anew):
        if anew or path not in self.held:
            root = self.subject if path.startswith("cfg") else self.tok
            self.held[path] = operator.attrgetter(path)(root)
        return self.held[path]


def answer(action, caller):
    try:
        return action(caller)
    except Exception as error:
        return type(error).__name__


def everything(caller):
    tok = caller.tok
    ids = tok.encode(TEXT)
    return [
        answer(lambda _: dict(tok([TEXT, "rain"], padding=True, truncation=True)), caller),
        (ids, tok.tokenize(TEXT), tok.decode(ids), tok.decode(ids, skip_special_tokens=True)),
        (len(tok), tok.pad_token_id, tok.padding_side, set(tok.all_special_ids)),
        caller.subject.encode(TEXT, truncation=True, max_length=12),
    ]


def machine(build, made):
    """`build` makes a new subject. `made` counts the steps by rule."""
    threads = [ThreadPoolExecutor(1) for _ in range(2)]
    # All the pools are made of one argument, which must stay as it was.
    argument, at_first = build(), everything(Caller(build()))
    anyhow = {"anew": st.booleans()}
    for_services = stateful.precondition(lambda _: isinstance(argument, Service))

    class Twins(stateful.RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.steps = 0
            self.callers = [Caller(build()), *(Caller(wrap(argument)) for wrap in STRATEGIES)]

        def agree(self, action, thread=0):
            raw, *safe = (threads[thread].submit(answer, action, each).result() for each in self.callers)
            assert safe == [raw] * len(safe), (raw, safe)
            return raw

        def step(self, rule, action):
            made[rule] += 1
            self.steps += 1
            self.agree(action)
            assert isinstance(self.agree(everything, self.steps % 2), list)

        def teardown(self):
            assert everything(Caller(argument)) == at_first

        @stateful.rule(length=SMALL, padding=st.sampled_from([False, "max_length"]), split=st.booleans())
        def call(self, length, padding, split):
            options = {"max_length": length, "padding": padding, "split_special_tokens": split}
            self.step("call", lambda c: c.subject.encode(TEXT, truncation=True, **options))

        @stateful.rule()
        def call_that_raises(self):
            self.step("call that raises", lambda c: c.tok(7, truncation=True, max_length=3))

        @stateful.rule(
            setting=st.tuples(st.sampled_from(["padding_side", "truncation_side"]), SIDES)
            | st.tuples(st.just("model_max_length"), SMALL)
            | st.tuples(st.sampled_from(["pad_token", "eos_token"]), TOKENS)
            | st.tuples(st.just("split_special_tokens"), st.booleans()),
            through_dict=st.booleans(),
        )
        def set_attribute(self, setting, through_dict):
            def action(c):
                if through_dict and not setting[0].endswith("token"):
                    vars(c.tok)[setting[0]] = setting[1]
                else:
                    setattr(c.tok, *setting)

            self.step("set an attribute", action)

        @stateful.rule(
            token=TOKENS, special=st.booleans(), strips=st.booleans(), natively=st.booleans(), **anyhow
        )
        def add_token(self, token, special, strips, natively, anew):
            def action(c):
                to = c.get("backend_tokenizer", anew) if natively else c.tok
                added = AddedToken(token, lstrip=strips, special=special)
                if special:
                    return to.add_special_tokens([added] if natively else {"mask_token": added})
                return to.add_tokens([added])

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
                    first = c.held.setdefault(f"first {name}", getattr(backend, name))
                    kept = [first] if first is not None and chained else []
                    setattr(backend, name, module.Sequence([*kept, getattr(module, new)()]))

            self.step("replace a component", action)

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

        @stateful.precondition(lambda self: self.steps % 16 == 3)  # each copies the vocabulary
        @stateful.rule(on=st.booleans(), **anyhow)
        def edit_model(self, on, anew):
            self.step("edit the model", lambda c: edit(c.get("backend_tokenizer.model", anew), on))

        @stateful.rule(token=TOKENS, side=SIDES, fails=st.booleans())
        def change_in_a_lease(self, token, side, fails):
            def action(c):
                if c is not self.callers[0]:
                    with suppress(KeyError, TypeError), lease(c.subject) as own:
                        tok = Caller(own).tok
                        tok.truncation_side = side
                        tok.model_input_names.clear()
                        tok.add_tokens([token])  # this may be refused
                        tok.backend_tokenizer.normalizer = normalizers.Replace("l", "L")
                        if self.steps % 32 == 9:
                            edit(tok.backend_tokenizer.model, True)
                        if fails:
                            raise KeyError

            self.step("change in a lease", action)

        @stateful.precondition(lambda self: self.steps % 32 == 31)
        @stateful.rule()
        def pickle_it(self):
            self.step("pickle", lambda c: everything(Caller(pickle.loads(pickle.dumps(c.subject)))))

        @for_services
        @stateful.rule(word=TOKENS, n=SMALL, how=st.integers(0, 7), **anyhow)
        def edit_nested_state(self, word, n, how, anew):
            edits = [
                lambda c: setattr(c.get("cfg", anew), "n", 4 * n),
                lambda c: c.get("cfg.rules", anew).update({word: "rain"}),
                lambda c: c.get("cfg.rules", anew).move_to_end("rain"),
                lambda c: c.get("cfg.tags", anew)[n % 2].append(word),
                lambda c: c.subject.recent.append(word),
                lambda c: c.subject.banned.add(100 + n % 3),
                lambda c: setattr(c.subject, "suffix", word),
                lambda c: c.subject.by_name["main"][0].add_tokens([word]),
            ]
            self.step("edit nested state", edits[how])

        @for_services
        @stateful.rule(word=TOKENS, n=SMALL, how=st.integers(0, 5))
        def use_own_method(self, word, n, how):
            def within_block(c):
                with c.subject.limited(n):
                    return c.subject.encode(TEXT)

            def store_own_config(c):
                c.subject.cfg = c.held["cfg"] = copy.deepcopy(c.subject.cfg)

            uses = [
                lambda c: asyncio.run(c.subject.learn(word, 4 * n)),
                lambda c: asyncio.run(c.subject.count(word)),
                lambda c: c.subject.tag(n % 2, word).append("too"),
                lambda c: list(c.subject.stream([word, "rain"])),
                within_block,
                store_own_config,
            ]
            self.step("use its own method", uses[how])

    return Twins


def edit(model, on):
    """In ways that give the same ids each time."""
    if hasattr(model, "dropout"):
        model.dropout = 1.0 if on else None
    elif hasattr(model, "max_input_chars_per_word"):
        model.max_input_chars_per_word = 4 if on else 100
    else:
        model.nbest_size = 1 + on


def run(build, steps, seed):
    """The steps that were made, by rule. Raises AssertionError, with the history, at a difference."""
    made = Counter()
    twins = machine(build, made)
    settings = hypothesis.settings(
        max_examples=min(20, -(-steps // 40)),
        stateful_step_count=40,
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
    from transformers import AutoTokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subjects", nargs="*", default=list(SUBJECTS))
    parser.add_argument("--steps", type=int, default=100_000, help="in all, shared among the subjects")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    for name in options.subjects:
        stored, started = pickle.dumps(AutoTokenizer.from_pretrained(SUBJECTS[name])), time.monotonic()
        dress = Service if "holds" in name else lambda tok: tok
        made = run(lambda: dress(pickle.loads(stored)), options.steps // len(options.subjects), options.seed)  # noqa: B023
        print(f"{name}: no difference in {made.total():,} steps, {time.monotonic() - started:.0f} s")
        print(f"  {json.dumps(dict(made.most_common()))}", flush=True)


if __name__ == "__main__":
    main()
