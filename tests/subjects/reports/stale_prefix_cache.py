"""An adapter is loaded again under its name, and old blocks are reused.

Rebuilt from the description in vllm-project/vllm, issue 42125.
"""

import threading
import zlib


class Broken:
    def __init__(self):
        self._adapters, self._blocks, self._lock = {"tenant": "v1"}, {}, threading.Lock()

    def _key(self, adapter, block):
        return adapter, block

    def load_adapter(self, name, path):
        with self._lock:
            self._adapters[name] = path

    def generate(self, prompt, adapter):
        with self._lock:
            blocks = [prompt[:end] for end in range(16, min(len(prompt), 64), 16)]
            weights = self._adapters[adapter]
            return [
                self._blocks.setdefault(self._key(adapter, each), zlib.crc32(f"{weights}{each}".encode()))
                for each in blocks
            ]


class Fixed(Broken):
    def _key(self, adapter, block):
        return adapter, self._adapters[adapter], block


def request_generate(engine, text):
    return engine.generate(text, "tenant")


def change_adapter(engine):
    engine.load_adapter("tenant", "v2")
