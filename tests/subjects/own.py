"""Wrappers with methods of their own, for waivers, corpora and declared calls."""

import threading
import time

from tokstress.scenarios import builtin_tokenizer


class Sound:
    def __init__(self):
        self._tok, self._lock = builtin_tokenizer(), threading.Lock()

    def _ids(self, text):
        with self._lock:
            return self._tok.encode(text)

    def encode(self, text):
        return self._ids(text)

    def reset_statistics(self):
        pass


class OneFault(Sound):
    def count(self, text):
        self._counted = text
        return len(self._ids(self._counted))


class TwoFaults(OneFault):
    def first(self, text):
        self._headed = text
        return self._ids(self._headed)[0]


class TwoFaultsInOneCall(Sound):
    def count(self, text):
        self._counted = text
        self._measured = text
        return len(self._ids(self._counted)) + 1000 * len(self._ids(self._measured))


class TwoLeftovers(Sound):
    def count(self, text):
        self._count = getattr(self, "_count", None) or len(self._ids(text))
        return self._count

    def head(self, text):
        self._head = getattr(self, "_head", None) or self._ids(text)[:3]
        return self._head


class Truncates:
    def __init__(self):
        self._tok = builtin_tokenizer()

    def encode(self, text, limit=8):
        return self._tok.encode(text, truncation=True, max_length=limit)


class TruncatesAndKeepsTheText(Truncates):
    def encode(self, text, limit=8):
        self._text = text
        return super().encode(self._text, limit)


class HangsAlone(Sound):
    def count(self, text):
        time.sleep(3600)


class RacyAct(Sound):
    """Its name suggests a change, so it is called only if it is declared."""

    def load_ids(self, text, *, limit):
        self._text = text
        return self._ids(self._text)[:limit]


class OnlyCounts:
    def __init__(self):
        self._sound = Sound()

    def count_tokens(self, text):
        return len(self._sound.encode(text))


class RemembersOrders(Sound):
    """Only a text that no generator would write spoils it."""

    def encode(self, text):
        ids = self._ids(text) + getattr(self, "_order", [])
        if str(text).startswith("ORDER-7741"):
            self._order = [0]
        return ids
