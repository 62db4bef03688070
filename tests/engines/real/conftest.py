"""vLLM and SGLang themselves, on the CPU. `.ci/engines` installs them and runs this folder."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE))

_ON_LOOPBACK_WITH_NO_TELEMETRY = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_LOOPBACK_IP": "127.0.0.1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
}
_ON_THE_CPU = {
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "SGLANG_USE_CPU_ENGINE": "1",
    "TRITON_INTERPRET": "1",
    "TORCHDYNAMO_DISABLE": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
}
_PATIENCE = 900


@pytest.fixture
def environment(tmp_path):
    path = [HERE, HERE / "on_cpu", HERE.parents[2] / "examples/vllm"]
    return {
        **os.environ,
        **_ON_LOOPBACK_WITH_NO_TELEMETRY,
        **_ON_THE_CPU,
        "PYTHONPATH": os.pathsep.join(map(str, path)),
        # Or else torch's store listens on every interface.
        "SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE": (tmp_path / "store").as_uri(),
    }


@pytest.fixture(scope="session")
def alone():
    """The ids of each good request, when transformers' model serves it alone with no engine or adapter."""
    import mixed_traffic
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(1)
    model = AutoModelForCausalLM.from_pretrained(mixed_traffic.MODEL, dtype=torch.float32)
    tokenizer = mixed_traffic.tokenizer()

    @torch.no_grad()
    def greedy(text, params):
        processor, prompt, output = mixed_traffic.processors(params), tokenizer.encode(text), []
        unread, cache = prompt, None
        while len(output) < mixed_traffic.LENGTH and tokenizer.eos_token_id not in output:
            step = model(torch.tensor([unread]), cache=cache, use_cache=True)
            logits = step.logits[0, -1]
            output.append(int((processor(output, logits) if processor else logits).argmax()))
            unread, cache = output[-1:], step.cache
        return output

    ids = {name: greedy(text, params) for name, (text, params) in mixed_traffic.GOOD.items()}
    for name, (text, params) in mixed_traffic.GOOD.items():
        assert not params or ids[name] != greedy(text, {}), f"the processor of {name} changes nothing"
    return ids


class Server:
    def __init__(self, process, port):
        self.process, self.address = process, f"http://127.0.0.1:{port}"

    @property
    def log(self):
        return Path("server.log").read_text()

    def send(self, path, body=None):
        """The status, and what came with it."""
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.address + path, data, {"Content-Type": "application/json"})
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(request, timeout=_PATIENCE) as answer:
                return answer.status, json.loads(answer.read() or "null")
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def send_at_once(self, path, bodies):
        with ThreadPoolExecutor(len(bodies)) as threads:
            return dict(
                zip(bodies, threads.map(lambda body: self.send(path, body), bodies.values()), strict=True)
            )

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(120)


@pytest.fixture
def serving(environment):
    @contextmanager
    def serving(*line, ready):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        with open("server.log", "w") as log:
            line = [sys.executable, "-m", *line, "--host", "127.0.0.1", "--port", str(port)]
            process = subprocess.Popen(
                line, env=environment, stdout=log, stderr=log, stdin=subprocess.DEVNULL
            )
        server, end = Server(process, port), time.monotonic() + _PATIENCE
        try:
            while not _answers(server, ready):
                assert process.poll() is None, server.log
                assert time.monotonic() < end, server.log
                time.sleep(1)
            yield server
        finally:
            with suppress(psutil.NoSuchProcess):
                for each in psutil.Process(process.pid).children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        each.kill()
            process.kill()
            process.wait()

    return serving


def _answers(server, path):
    try:
        return server.send(path)[0] == 200
    except OSError:
        return False
