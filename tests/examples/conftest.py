"""Follows a page of the manual, or an example's README, as a reader would.

These are the code blocks that it acts on, in the page's order:

- In a `console` block, a line that starts with `$` is run. It must exit 0, unless its comment says
  `exits N`, and it must print the lines below it. A command that starts uvicorn runs until a line `^C`.
- A `python` or `toml` block whose first line is `# NAME` is saved as that file. If there is such a file
  already, the block must be a part of it.
- A `diff` block whose first line is `# NAME` is applied to that file.
"""

import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
_TIMEOUT = 600


def pattern_of(shown):
    """`...` stands for anything. Ids, spaces and numbers may differ, but not a zero or a line of our own."""
    patterns = {
        r"\.\.\.": ".*",
        r"(?<![/\w])\w+\.py:\d+|\b0\b": None,
        r"\b[0-9a-f]{8}\b": "[0-9a-f]{8}",
        r"\b\d+(?:[.,]\d+)*": r"(?!0 )\d+(?:[.,]\d+)*",
        r" +": " +",
        r".": None,
    }
    parts = re.finditer("|".join(f"({each})" for each in patterns), shown.strip())
    replacements = list(patterns.values())
    return "".join(replacements[part.lastindex - 1] or re.escape(part[0]) for part in parts)


def missing_lines(shown, printed):
    lines = [line.strip() for line in printed.splitlines()]
    wanted = [each for each in shown if each.strip()]
    return [each for each in wanted if not any(re.fullmatch(pattern_of(each), line) for line in lines)]


class Reader:
    def __init__(self, folder):
        self.folder = folder
        self.printed = []
        self.started = []
        self.server = None
        # What an example installs goes here, and never into the environment that runs the tests.
        self.site = folder.parent / "site"
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.environment = {
            **{name: each for name, each in os.environ.items() if not name.startswith(("GIT_", "PYTEST_"))},
            **{f"GIT_{who}_NAME": "reader" for who in ("AUTHOR", "COMMITTER")},
            **{f"GIT_{who}_EMAIL": "reader@example.com" for who in ("AUTHOR", "COMMITTER")},
            "GIT_CONFIG_GLOBAL": os.devnull,
            "PYTHONPATH": os.pathsep.join(filter(None, [str(self.site), os.environ.get("PYTHONPATH")])),
            "UVICORN_PORT": str(port),
        }

    def read(self, page):
        for language, block in re.findall(r"(?ms)^```(\w*)\n(.*?)^```", page):
            named = re.match(r"# (\S+\.\w+)\n", block)
            if language == "console":
                for step in re.split(r"(?m)^(?=\$ |\^C)", block)[1:]:
                    self._type(*step.splitlines())
            elif named and language == "diff":
                self._edit(self.folder / named[1], block[named.end() :].splitlines(keepends=True))
            elif named and (self.folder / named[1]).exists():
                assert block[named.end() :] in (self.folder / named[1]).read_text()
            elif named:
                (self.folder / named[1]).write_text(block)
        assert self.printed, "the page has no command"
        assert self.server is None, "the page leaves its server running"

    def close(self):
        for process in self.started:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def _edit(self, file, diff):
        old = "".join(line[1:] for line in diff if line[0] != "+")
        new = "".join(line[1:] for line in diff if line[0] != "-")
        assert file.read_text().count(old) == 1
        file.write_text(file.read_text().replace(old, new))

    def _type(self, line, *shown):
        if line == "^C":
            (line, process, log), self.server = self.server, None
            process.send_signal(signal.SIGINT)
        else:
            log = self.folder.parent / f"command-{len(self.started)}.log"
            process = self._start(line, log)
            if "uvicorn" in line:
                self._wait_until_it_listens(process, log)
                self.server = line, process, log
                return
        status = process.wait(_TIMEOUT)
        printed = log.read_text()
        promised = re.search(r"#.*\bexits (\d)", line)
        assert status == int(promised[1] if promised else 0), f"{line}\n{printed}"
        assert missing_lines(shown, printed) == [], f"{line}\n{printed}"
        self.printed.append(printed)

    def _start(self, line, log):
        words = shlex.split(line.removeprefix("$ "), comments=True)
        if "pip" in words:
            if not find_spec("pip"):
                pytest.skip("this environment has no pip")
            words += ["--target", str(self.site)]
            if find_spec("hatchling"):
                words += ["--no-index", "--no-build-isolation"]
        scripts = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        with log.open("w") as output:
            process = subprocess.Popen(
                words, cwd=self.folder, env=self.environment | scripts,
                stdout=output, stderr=output, start_new_session=True,
            )  # fmt: skip
        self.started.append(process)
        return process

    def _wait_until_it_listens(self, process, log):
        deadline = time.monotonic() + _TIMEOUT
        while "Uvicorn running" not in log.read_text():
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)


@pytest.fixture
def follow(tmp_path):
    """Follows a page in a copy of one of our folders, and returns what each command printed."""

    def follow(example, page=None):
        leftovers = shutil.ignore_patterns(".*", "__pycache__")
        folder = shutil.copytree(ROOT / example, tmp_path / Path(example).name, ignore=leftovers)
        reader = Reader(folder)
        try:
            reader.read((ROOT / page if page else folder / "README.md").read_text())
        finally:
            reader.close()
        return reader.printed

    return follow
