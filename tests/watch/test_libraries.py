"""Real servers and libraries: the race is found, and the cure that is printed ends it."""

import json
import os
import runpy
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

import pytest

ROOT = Path(__file__).parents[2]
PROGRAMS = ROOT / "tests/subjects/library_programs.py"
TOKSTRESS = [sys.executable, "-m", "tokstress"]
PROTECT = [*TOKSTRESS, "protect", "--"]
BUSY_MACHINE = """
import random, time, tokenizers
encode, delays = tokenizers.Tokenizer.encode_batch, random.Random(0)
def late(*args, **options):
    time.sleep(delays.uniform(0, 0.1))
    return encode(*args, **options)
tokenizers.Tokenizer.encode_batch = late
"""
"""A thread loses the processor between setting the backend and encoding, so the race shows in a short run."""


@pytest.fixture
def busy_machine():
    Path("busy").mkdir()
    Path("busy/sitecustomize.py").write_text(BUSY_MACHINE)
    return {"PYTHONPATH": str(Path("busy").absolute())}


@pytest.mark.full
@pytest.mark.hub
def test_the_example_app_races_under_uvicorn_until_it_is_cured(pretrained):
    pretrained("openai-community/gpt2")
    pytest.importorskip("fastapi")
    pytest.importorskip("uvicorn")
    benchmark = runpy.run_path(str(ROOT / "benchmarks/watch_targets.py"))
    assert benchmark["names_both_lines"](benchmark["served"](), "service.py")
    assert benchmark["served"](protected=True)["verdict"] == "pass"


@pytest.mark.full
@pytest.mark.hub
@pytest.mark.torch
@pytest.mark.parametrize(
    ("program", "holder"),
    [("classifier", "TextClassificationPipeline"), ("retrieval", "SentenceTransformer")],
)
def test_a_tokenizer_inside_a_librarys_object_is_cured_by_the_printed_line(
    watch, pretrained, program, holder
):
    pytest.importorskip("sentence_transformers")
    pytest.importorskip("langchain_text_splitters")
    pretrained("sentence-transformers/all-MiniLM-L6-v2")
    done = watch(python=[PROGRAMS, program])
    assert (done.status, f"through a {holder}" in done.told) == (1, True), done.told
    cured = watch(python=[PROGRAMS, program, done.races["findings"][0]["cure"]])
    assert cured.status == 0, cured.told


@pytest.mark.full
@pytest.mark.hub
@pytest.mark.torch
def test_the_race_in_chonkie_is_named_and_gone_once_its_cure_is_pasted(watch, pretrained):
    pytest.importorskip("chonkie")
    pretrained("sentence-transformers/all-MiniLM-L6-v2")
    done = watch(python=[PROGRAMS, "chunker"])
    [finding] = done.races["findings"]
    files = {each.partition(":")[0] for each in finding["where"]}
    assert {"chonkie/tokenizer.py", "chonkie/embeddings/sentence_transformer.py"} <= files, done.told
    cured = watch(python=[PROGRAMS, "chunker", finding["cure"]])
    assert (cured.status, cured.printed) == (0, "wrong: 0\n"), cured.told


@pytest.mark.full
@pytest.mark.hub
@pytest.mark.torch
def test_under_protect_chonkie_gives_no_wrong_answer(pretrained, busy_machine):
    pytest.importorskip("chonkie")
    pretrained("sentence-transformers/all-MiniLM-L6-v2")

    def wrong(*before):
        line = [*before, sys.executable, PROGRAMS, "chunker"]
        return int(subprocess.check_output(line, env={**os.environ, **busy_machine}).split()[-1])

    assert wrong() > 0
    assert wrong(*PROTECT) == 0


@pytest.fixture
def txtai(pretrained):
    """Serves its API, after these words of a command. Counts the answers that are not as they are alone."""
    pytest.importorskip("txtai")
    pytest.importorskip("fastapi_mcp")
    pretrained("distilbert/distilgpt2")
    from huggingface_hub import hf_hub_download

    # The API always samples, so this folder leaves it only the likeliest token.
    Path("model").mkdir()
    for name in ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"):
        Path("model", name).symlink_to(hf_hub_download("distilbert/distilgpt2", name))
    Path("model/generation_config.json").write_text('{"do_sample": true, "top_k": 1, "eos_token_id": 50256}')
    Path("app.yml").write_text("llm:\n  path: model\n")
    requests = [("The harbour keeper said that the boats come back before the rain, and", 18), ("Rain is", 5)]

    def ask(port, text, maxlength):
        connection = HTTPConnection("127.0.0.1", port, timeout=120)
        connection.request("GET", "/llm?" + urlencode({"text": text, "maxlength": maxlength}))
        with connection.getresponse() as answer:
            return answer.status, answer.read()

    def serve(*before, **environment):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        line = [
            *before,
            sys.executable,
            "-m",
            "uvicorn",
            "txtai.api:app",
            "--host=127.0.0.1",
            f"--port={port}",
        ]
        environment = {**os.environ, "CONFIG": "app.yml", **environment}
        with (
            open("log", "w") as log,
            subprocess.Popen(line, stdout=log, stderr=log, env=environment) as server,
        ):
            try:
                deadline = time.monotonic() + 300
                while "Uvicorn running" not in (told := Path("log").read_text()):
                    assert server.poll() is None, told
                    assert time.monotonic() < deadline, told
                    time.sleep(0.2)
                alone = {each: ask(port, *each) for each in requests}
                assert [status for status, _ in alone.values()] == [200, 200]
                with ThreadPoolExecutor(4) as clients:
                    return sum(clients.map(lambda each: ask(port, *each) != alone[each], requests * 12))
            finally:
                server.terminate()

    return serve


@pytest.mark.full
@pytest.mark.hub
@pytest.mark.torch
def test_the_race_in_txtai_is_named_and_gone_under_its_cure(txtai):
    watch = [*TOKSTRESS, "watch", "--json", "r.json", "--"]
    txtai(*watch)
    [finding] = json.loads(Path("r.json").read_text())["results"][0]["findings"]
    assert finding["where"][0].startswith("txtai/pipeline/llm/huggingface.py:")
    assert "put `tokstress protect --` before its command" in finding["cure"]
    assert txtai(*watch, *PROTECT) == 0
    assert json.loads(Path("r.json").read_text())["verdict"] == "pass", Path("log").read_text()


@pytest.mark.full
@pytest.mark.hub
@pytest.mark.torch
def test_under_protect_txtai_gives_no_wrong_answer(txtai, busy_machine):
    assert txtai(**busy_machine) > 0
    assert txtai(*PROTECT, **busy_machine) == 0
