"""The detection benchmark's mutants are real, and its reasons for survivors still point at something."""

import runpy
from pathlib import Path

import tokstress

ROOT = Path(__file__).parents[2]
mutants_of = runpy.run_path(str(ROOT / "benchmarks/detection/mutation.py"), run_name=__name__)["mutants_of"]

SOURCE = """
def call(self):
    with self._lock:
        self.cache = {}
    try:
        return copy.copy(self.work())
    finally:
        self.give()
"""


def test_each_rule_makes_its_one_edit():
    made = {each.rule: " ".join(each.source.split()) for each in mutants_of("file.py", SOURCE)}
    whole = " ".join(SOURCE.split())
    assert made == {
        "drop a lock": whole.replace("with self._lock: ", ""),
        "skip an invalidation": whole.replace("self.cache = {}", "pass"),
        "return early": whole.replace("try:", "self.give()").removesuffix(" finally: self.give()"),
        "share a copy": whole.replace("copy.copy(self.work())", "self.work()"),
    }


def test_each_survivor_is_one_mutant_and_names_a_test_that_exists():
    survivors = runpy.run_path(str(ROOT / "benchmarks/detection/survivors.py"))
    files = [
        file
        for part in ("wrappers", "wrappers/_state", "offload", "offload/_dialect")
        for file in Path(tokstress.__file__).parent.glob(f"{part}/*.py")
    ]
    names = [str(each) for file in files for each in mutants_of(file.name, file.read_text())]
    for end in (*survivors["HARMLESS"], *survivors["HELD_BY_A_TEST"]):
        assert sum(name.endswith(end) for name in names) == 1, end
    for file, test in (each.split("::") for each in survivors["HELD_BY_A_TEST"].values()):
        assert f"def {test}(" in (ROOT / "tests" / file).read_text()
