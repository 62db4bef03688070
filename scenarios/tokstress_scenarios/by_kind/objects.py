"""This module chooses the calls for a model, a service, or another library's tokenizer."""

from tokstress.scenarios import READ, Call
from tokstress_scenarios.by_kind.material import Material, Probes


class ForObjects(Material):
    def probes(self) -> Probes:
        tok = self.tok
        calls = tuple(call for call in tok.calls() if not (tok.has_weights and tok.is_long(call)))
        probes = (*calls, *self.on_odd_texts(), *(Call(READ, (name,)) for name in tok.own_settings))
        plain = tok.encoding(tok.text)
        marking = next((call for call in reversed(tok.calls()) if tok.writes(call)), tok.twin(calls[0]))
        return Probes(probes, calls, (), probes, plain, marking)
