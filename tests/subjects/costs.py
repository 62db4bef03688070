"""Sound wrappers that cost more than `Pooled` in one way each, and some that break down under load."""

import os
import threading
import time

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe

PAUSE = 0.004


class Pooled:
    def __init__(self):
        self._tok = make_thread_safe(builtin_tokenizer())

    def __call__(self, text, **options):
        self._before(text)
        return self._tok(text, **options)

    def decode(self, ids, **options):
        return self._tok.decode(ids, **options)

    def _before(self, text):
        pass


class SlowOnShortPrompts(Pooled):
    def _before(self, text):
        if len(text) < 100:
            time.sleep(PAUSE)


class Waits(Pooled):
    """As if for a remote service; calls wait side by side."""

    def _before(self, text):
        time.sleep(PAUSE)


class WaitsTwice(Pooled):
    def _before(self, text):
        time.sleep(PAUSE)
        time.sleep(PAUSE)


_lock = threading.Lock()


class WaitsUnderALock(Pooled):
    """Alone it is as fast as `Waits`."""

    def _before(self, text):
        with _lock:
            time.sleep(PAUSE)


class Heavy(Pooled):
    def __init__(self):
        super().__init__()
        self._table = os.urandom(64 << 20)


class Leaks(Pooled):
    def __init__(self):
        super().__init__()
        self._kept = []

    def _before(self, text):
        if text[-1:].isdigit():  # only the prompts that are timed, so that the scenarios stay quick
            self._kept.append(os.urandom(1 << 20))
            del self._kept[200:]


class CannotDecode(Pooled):
    def decode(self, ids, **options):
        raise RuntimeError("the decoder is gone")


class HangsOnLongPrompts(Pooled):
    def _before(self, text):
        if len(text) > 3000:
            threading.Event().wait()


class CrashesOnLongPrompts(Pooled):
    def _before(self, text):
        if len(text) > 3000:
            os._exit(7)


class Awaited:
    def __init__(self):
        self._tok = make_thread_safe(builtin_tokenizer())

    async def encode(self, text):
        return self._tok.encode(text)
