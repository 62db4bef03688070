"""A request with bad audio returns before the settings are reset.

Rebuilt from the description in ggml-org/whisper.cpp, pull request 3784.
"""

import threading


class Broken:
    def __init__(self):
        self._defaults = {"prompt": "", "language": "en"}
        self._params, self._lock = dict(self._defaults), threading.Lock()

    def _params_for_a_request(self):
        return self._params

    def transcribe(self, audio, form):
        with self._lock:
            params = self._params_for_a_request()
            params.update(form)
            if not audio:
                return {"error": "failed to read the audio"}
            text = f"[{params['language']}] {params['prompt'][:16]} {len(audio)} samples"
            self._params = dict(self._defaults)
            return {"text": text}


class Fixed(Broken):
    def _params_for_a_request(self):
        return dict(self._defaults)


def request_transcribe(server, audio: bytes, prompt: str | None = None):
    return server.transcribe(audio, {"prompt": prompt} if prompt else {})
