"""A subject on a stand-in for CUDA, which keeps torch's rule on forks and lets one process have the card."""

from pathlib import Path

import pytest

from tokstress import render

pytestmark = pytest.mark.torch
pytest.importorskip("torch")

SUBJECT = """
import fcntl, os, time
import torch
from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe

started = {}
torch.cuda.is_initialized = lambda: started.get("pid") == os.getpid()


def use_the_card():
    if not started:
        time.sleep(0.2)  # the real thing takes seconds
        card = os.open(os.path.join(os.path.dirname(__file__), "card"), os.O_RDONLY)
        fcntl.flock(card, fcntl.LOCK_EX | fcntl.LOCK_NB)  # as if a second copy did not fit
        started["pid"] = os.getpid()
    if started["pid"] != os.getpid():
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")


class OnFirstUse:
    def __init__(self):
        self.tokenizer = make_thread_safe(builtin_tokenizer())

    def count(self, text):
        use_the_card()
        return len(self.tokenizer.encode(text))


class AtOnce(OnFirstUse):
    def __init__(self):
        super().__init__()
        use_the_card()
"""
SKIPPED = ("fork.after-use", "fork.busy", "pickle.multiprocessing", "stress.processes", "stress.mixed")


@pytest.mark.parametrize("name", ["AtOnce", "OnFirstUse"])
def test_what_takes_a_fork_or_a_second_copy_is_skipped_and_the_rest_passes(run, name):
    Path("model.py").write_text(SUBJECT)
    Path("card").touch()
    target = f"{Path('model.py').absolute()}:{name}"
    report = run(target, *SKIPPED, "pickle.cloudpickle", "pickle.deepcopy", calls=("count(text)",))
    verdicts = {each.scenario: each.verdict for each in report.results}
    expected = dict.fromkeys(SKIPPED, "skipped") | {"pickle.cloudpickle": "pass", "pickle.deepcopy": "pass"}
    assert verdicts == expected, render(report)
    assert all("on cuda" in each.reason for each in report.results if each.scenario in SKIPPED)
