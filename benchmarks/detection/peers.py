"""pytest-run-parallel and frontrun on the race faults, each with its default settings and with its best.

They are told which calls conflict, since neither can find that out, and each test compares whole results.
"""

import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import psutil
from journal import Journal, Result, table

RUNS = 5
_HANG = 90
_MEMORY = 4 << 30

_CUT, _PLAIN = "tok(TEXT, truncation=True, max_length=8)", "tok(TEXT)"
_ENCODE_CUT, _ENCODE = "tok.encode(TEXT, truncation=True, max_length=8)", "tok.encode(TEXT)"
_OTHER = "tok.encode(TEXT[:20])"
_SPLIT = 'tok.tokenize("<|endoftext|>", split_special_tokens=True)'
FAULTS = {
    "T1": ("raw:shared", _CUT, _PLAIN),
    "T2": ("raw:shared", 'tok(TEXT, padding="max_length", max_length=160)', _PLAIN),
    "T3": ("raw:shared", 'tok("<|endoftext|>", split_special_tokens=True)', 'tok("<|endoftext|>")'),
    "T4": ("raw:shared", 'tok.apply_chat_template([{"role": "user", "content": TEXT}])', _CUT),
    "T5": ("raw:shared", "tok.tokenize(TEXT)", _CUT),
    "T6": ("raw:shared", 'tok([TEXT, "a"], padding=True, return_tensors="np").input_ids.tolist()', _PLAIN),
    "T7": ("raw:translator", "tok(text_target=TEXT)", _PLAIN),
    "T8": ("raw:python_pre_tokenizer", _CUT, _PLAIN),
    "T10": ("raw:shared", "tok.encode(TEXT, add_special_tokens=False)", _CUT),
    "W1": ("wrappers:retrying", _CUT, _PLAIN),
    "W2": ("wrappers:shallow_copy_per_thread", _CUT, _PLAIN),
    "W3": ("wrappers:locks_only_call", _CUT, _ENCODE),
    "W4": ("wrappers:pools_some_methods", _SPLIT, 'tok.tokenize("<|endoftext|>")'),
    "first use": ("stateful:PublishesTooEarly", _ENCODE, _OTHER),
    "inside a line": ("stateful:PassesTextThroughAQueue", _ENCODE, _OTHER),
    "two pauses": ("stateful:TestsAFlagAndThenSetsIt", _ENCODE_CUT, _ENCODE),
    "three threads": ("stateful:SharesWhenItRunsOut", _ENCODE_CUT, _ENCODE, _ENCODE),
    "none: a sound lock": ("wrappers:locks_everything", _CUT, _PLAIN),
}

_HEAD = """
from tokstress_scenarios.controls.{module} import {factory} as make

TEXT = "The harbour keeper said that the boats come back before the rain."
CALLS = [{calls}]
EXPECTED = [call(make()) for call in CALLS]
"""
_PARALLEL = """
@pytest.fixture
def tok():
    return make()

def test_it(tok, thread_index, iteration_index):
    turn = (thread_index + iteration_index) % len(CALLS)
    assert CALLS[turn](tok) == EXPECTED[turn]
"""
_PARALLEL_IN_A_LOOP = """
@pytest.fixture
def tok():
    sys.setswitchinterval(1e-6)
    return make()

def test_it(tok, thread_index):
    for number in range(300):
        turn = (thread_index + number) % len(CALLS)
        assert CALLS[turn](tok) == EXPECTED[turn]
"""
_FRONTRUN = """
def test_it():
    frontrun.explore(
        setup=lambda: (make(), dict()),
        workers=[lambda s, n=n: s[1].update([(n, CALLS[n](s[0]))]) for n in range(len(CALLS))],
        invariant=lambda s: s[1] == dict(enumerate(EXPECTED)),
        {}
    ).assert_holds()
"""
_TUNED = """strategy="random",
        trace_packages=["transformers.tokenization_utils*", "transformers.models.*"],
        max_ops=2000, max_attempts=10_000, total_timeout=8, reproduce_on_failure=0,"""


@dataclass(frozen=True)
class Peer:
    imports: str
    test: str
    options: tuple[str, ...] = ()
    launcher: tuple[str, ...] = ()

    def source(self, target: str, *calls: str) -> str:
        module, _, factory = target.partition(":")
        listed = ", ".join(f"lambda tok: {each}" for each in calls)
        return self.imports + _HEAD.format(module=module, factory=factory, calls=listed) + self.test


_LAUNCHER = (sys.executable, "-m", "frontrun.cli")
PEERS = {
    "run-parallel, default": Peer("import pytest", _PARALLEL, ("--parallel-threads=auto",)),
    "run-parallel, best": Peer("import sys\nimport pytest", _PARALLEL_IN_A_LOOP, ("--parallel-threads=8",)),
    "frontrun, default": Peer("import frontrun", _FRONTRUN.format(""), launcher=_LAUNCHER),
    "frontrun, best": Peer("import frontrun", _FRONTRUN.format(_TUNED), launcher=_LAUNCHER),
}


def _overrun(process: psutil.Popen) -> str:
    """Wait for a peer. If it hangs or eats the machine's memory, end it and its children, and say which."""
    deadline = time.monotonic() + _HANG
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            is_too_large = sum(each.memory_info().rss for each in family) > _MEMORY
            if is_too_large or time.monotonic() > deadline:
                for each in reversed(family):
                    with suppress(psutil.NoSuchProcess):
                        each.kill()
                process.wait()
                return "runs out of memory" if is_too_large else "times out"
        time.sleep(0.2)
    return ""


def trial(peer: Peer, fault: tuple[str, ...]) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_it.py").write_text(peer.source(*fault))
        repeated = ("--keep-duplicates", *["test_it.py"] * RUNS)
        line = [*peer.launcher, sys.executable, "-m", "pytest", "--junitxml=r.xml", *peer.options, *repeated]
        with Path(folder, "output").open("w") as file:
            overrun = _overrun(psutil.Popen(line, cwd=folder, stdout=file, stderr=file))
        if not Path(folder, "r.xml").exists() and overrun:
            return {"verdict": overrun}
        output = Path(folder, "output").read_text()
        cases = list(ElementTree.parse(Path(folder, "r.xml")).iter("testcase"))
    if len(cases) != RUNS or any(case.find("skipped") is not None for case in cases):
        raise RuntimeError(f"the peer did not run {RUNS} tests:\n{output}")
    said = [
        each.get("message", "")[:200] for case in cases for each in case if each.tag in ("failure", "error")
    ]
    unsure = sum("InconclusiveExploration" in each for each in said)
    verdict = f"{len(said) - unsure} of {RUNS}" + (f", {unsure} inconclusive" if unsure else "")
    return {"verdict": verdict, "said": said}


def run(journal: Journal) -> bool:
    cases = {f"{peer} on {fault}": (PEERS[peer], FAULTS[fault]) for fault in FAULTS for peer in PEERS}
    results = journal.run(trial, cases)
    rows = [[fault, *(results[f"{peer} on {fault}"]["verdict"] for peer in PEERS)] for fault in FAULTS]
    sizes = [sum(bool(e.strip()) for e in peer.source(*FAULTS["T1"]).splitlines()) for peer in PEERS.values()]
    print(table(("fault", *PEERS), [*rows, ["lines of test for one fault", *map(str, sizes)]]))
    return True
