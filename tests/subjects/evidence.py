"""Subjects on which a verdict is easily wrong."""

import json
import threading
import time
from pathlib import Path

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe

DEFAULTS = {}


class Safe:
    def __init__(self):
        self._tokenizer = make_thread_safe(builtin_tokenizer())

    def encode(self, text):
        return self._tokenizer.encode(text)


class KeepsAWordInItsModule(Safe):
    def encode(self, text, **options):
        if "case" in options:
            DEFAULTS["case"] = options["case"]
        return super().encode(text.upper() if DEFAULTS.get("case") == "upper" else text)


class SortsItsBatch(Safe):
    def encode_batch(self, texts):
        texts.sort(key=len)
        return list(map(self.encode, texts))


class ReadsATable(Safe):
    def encode(self, text):
        return json.loads(Path("table.json").read_text()) + super().encode(text)


class SavesItsBackend(Safe):
    """In native code, and whole."""

    lock = threading.Lock()

    def encode(self, text):
        with self.lock:
            if not Path("backend.json").exists():
                self._tokenizer.backend_tokenizer.save("backend.json")
            return [len(Path("backend.json").read_bytes()), *super().encode(text)]


class LoadsOnFirstUse:
    def __init__(self):
        self.is_loaded = False

    def encode(self, text):
        if not self.is_loaded:
            self.is_loaded = True
            self.backend = _from_the_hub()
        return self.backend.encode(text).ids


class LoadsUnderALock(LoadsOnFirstUse):
    lock = threading.Lock()

    def encode(self, text):
        with self.lock:
            return super().encode(text)


def _from_the_hub():
    from tokenizers import Tokenizer

    return Tokenizer.from_pretrained("google-bert/bert-base-uncased")


class EncodesOnlyRequests:
    def __init__(self):
        self._tokenizer = make_thread_safe(builtin_tokenizer())

    @classmethod
    def for_model(cls, name: str):
        Path("was loaded").touch()
        return cls()

    def encode_request(self, request):
        return self._tokenizer.encode(request.text)

    def count(self, text):
        return len(self._tokenizer.encode(text))

    def decode(self, ids):
        return self._tokenizer.decode(ids)


class NotesEachThreadsTexts(Safe):
    def encode(self, text):
        if str(text).startswith("text ") and threading.current_thread() is not threading.main_thread():
            time.sleep(0.02)
            with open("seen.log", "a") as log:
                print(text, file=log)
        return super().encode(text)


class Waits:
    """A logits processor that acts only when `acts(ids, scores)`."""

    def __init__(self, acts, **held):
        self.acts = acts
        vars(self).update(held)

    def __call__(self, input_ids, scores):
        for ids, row in zip(input_ids.tolist(), scores, strict=True):
            row[3] += self.acts(self, ids, row)
        return scores


def waits_for_a_leader():
    return Waits(lambda self, ids, row: row.argmax() == self.stop_id, stop_id=40_000)


def waits_for_a_prompt():
    return Waits(lambda self, ids, row: self.marker in ids, marker=700)


def waits_for_a_length():
    return Waits(lambda self, ids, row: len(ids) >= self.limit, limit=300)


def waits_for_a_short_prompt():
    return Waits(lambda self, ids, row: len(ids) == 1)


def waits_for_a_secret():
    return Waits(lambda self, ids, row: str(int(row.argmax())) + str(ids[5:6]) == "777[888]")


def appends_to_its_ids():
    return lambda token_ids, logits: token_ids.append(1) or logits + 1


def built_for(rows):
    import torch

    bias = torch.ones(rows)
    return lambda input_ids, scores: scores + torch.stack([bias[n] for n in range(len(scores))])[:, None]


def one_row():
    return built_for(1)


def three_rows():
    return built_for(3)


def minds_beams(error):
    last = []

    def processor(input_ids, scores):
        if last and last.pop() != input_ids[:, :-1].tolist():
            raise error
        last.append(input_ids.tolist())
        return scores + 1

    return processor


def asserts():
    return minds_beams(AssertionError())


def indexes():
    return minds_beams(IndexError())


def only_float32():
    import torch

    def processor(input_ids, scores):
        assert scores.dtype == torch.float32
        return scores + 1

    return processor
