"""A request's own provider options are merged into the model's config.

Rebuilt from the description in BerriAI/litellm, issue 29615.
"""

import asyncio
import copy


class Broken:
    def __init__(self):
        self._models = {"flash": {"api_base": "local", "extra_body": {"safety": "default"}}}

    def _params_of(self, model):
        return dict(self._models[model])

    async def completion(self, model, messages, **given):
        params = self._params_of(model)
        unknown = {name: each for name, each in given.items() if name not in ("temperature", "max_tokens")}
        params["extra_body"].update(unknown)
        await asyncio.sleep(0)
        return {"sent": {"turns": len(messages), **params["extra_body"]}}


class Fixed(Broken):
    def _params_of(self, model):
        return copy.deepcopy(self._models[model])


async def request_completion(router, messages, extra: dict[str, str] | None = None):
    return await router.completion("flash", messages, **(extra or {}))
