import subprocess
import sys

import pytest


def last_error(missing, statement):
    script = f"import sys; sys.modules[{missing!r}] = None; {statement}"
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr.splitlines()[
        -1
    ]


def test_without_torch_the_import_names_the_extras():
    assert "`torch` extra, or with `guided`" in last_error("torch", "import tokstress.offload")


@pytest.mark.torch
def test_without_the_engine_only_guided_fails_and_names_the_extra():
    pytest.importorskip("torch")
    statement = "from tokstress.offload import CpuOffload, Guided; CpuOffload([]); Guided.json_object(None)"
    assert last_error("llguidance", statement).endswith("install tokstress with its `guided` extra")
