"""This module chooses the calls for a Hugging Face tokenizer, a wrapper, or a multimodal processor."""

from tokstress.scenarios import READ, WRITE, Call
from tokstress_scenarios.by_kind.material import Material, Probes

_SETTINGS = ("padding_side", "truncation_side", "model_max_length", "chat_template", "pad_token_id")


class ForTokenizers(Material):
    def probes(self) -> Probes:
        tok = self.tok
        plain, cut = tok.encoding(tok.text), tok.encoding(tok.other_text, truncation=True, max_length=8)
        offered = tok.calls()
        cut = cut if any(call.options == cut.options for call in offered) else tok.twin(offered[0])
        reads = (Call(READ, (name,)) for name in dict.fromkeys([*_SETTINGS, *tok.own_settings]))
        probes = (
            *offered,
            *self.on_odd_texts(),
            tok.encoding("a <new-token> and a <new-pad>"),
            Call("__call__", ([tok.text, tok.other_text],), {"padding": True}),
            Call("encode", (tok.text,), {"truncation": True}),
            Call("__len__"),
            *reads,
        )
        changes = (
            Call("add_tokens", (["<new-token>"],)),
            Call("add_special_tokens", ({"pad_token": "<new-pad>"},)),
            *(
                Call(WRITE, (name, "right" if tok.setting(name) == "left" else "left"))
                for name in ("padding_side", "truncation_side")
            ),
            Call(WRITE, ("model_max_length", 12)),
            Call(
                WRITE,
                ("chat_template", "{% for message in messages %}[{{ message['content'] }}]{% endfor %}"),
            ),
        )
        return Probes(probes, (*offered, cut), () if tok.frozen else changes, probes, plain, cut)
