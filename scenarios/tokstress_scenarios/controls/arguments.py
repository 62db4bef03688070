"""These controls show their fault only when they are given an image, a record or a nested option."""

from dataclasses import dataclass
from typing import Any, ClassVar

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe


class KeepsAnImageLimit:
    """This processor writes one call's `max_pixels` into its own settings, where later calls see it."""

    attributes = ("tokenizer",)

    def __init__(self) -> None:
        self.tokenizer = make_thread_safe(builtin_tokenizer())
        self.size = {"most": 1 << 16}

    def __call__(self, images: Any = None, text: Any = None, **options: Any) -> Any:
        limit, patches = options.pop("max_pixels", None), 0
        if images is not None:
            size = self._size()
            size["most"] = limit or size["most"]
            patches = min(images.shape[0] * images.shape[1], size["most"]) // 196
        return {**self.tokenizer(text, **options), "patches": patches}

    def _size(self) -> dict[str, int]:
        return self.size


class CopiesItsImageLimit(KeepsAnImageLimit):
    def _size(self) -> dict[str, int]:
        return dict(self.size)


@dataclass
class Completion:
    prompt: str
    max_tokens: int | None = None
    voice: str = "plain"


class KeepsAFieldOfARequest:
    """This service writes into its shared defaults, but only when a request's `voice` is "formal"."""

    def __init__(self) -> None:
        self._tokenizer = make_thread_safe(builtin_tokenizer())
        self._defaults = {"opening": ""}

    def render(self, request: Completion) -> Any:
        settings = self._settings()
        if request.voice == "formal":
            settings["opening"] = "Dear reader, "
        return self._tokenizer.encode(settings["opening"] + request.prompt)[: request.max_tokens]

    def _settings(self) -> dict[str, str]:
        return self._defaults


class CopiesItsDefaults(KeepsAFieldOfARequest):
    def _settings(self) -> dict[str, str]:
        return dict(self._defaults)


class KeepsANestedOption:
    """This wrapper copies its defaults shallowly, so a call's options leak into the nested dictionary."""

    defaults: ClassVar[dict[str, dict[str, Any]]] = {"common_kwargs": {}}

    def __init__(self) -> None:
        self._tokenizer = make_thread_safe(builtin_tokenizer())

    def encode(self, text: str, **options: Any) -> Any:
        merged = self._copy_of_defaults()
        for group, settings in merged.items():
            settings.update(options.pop(group, {}))
        return self._tokenizer.encode(text, **merged["common_kwargs"] | options)

    def _copy_of_defaults(self) -> dict[str, dict[str, Any]]:
        return dict(self.defaults)


class CopiesNestedOptions(KeepsANestedOption):
    def _copy_of_defaults(self) -> dict[str, dict[str, Any]]:
        return {group: dict(settings) for group, settings in self.defaults.items()}
