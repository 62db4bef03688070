"""Processors that write down what they are given, and the means to have our schedulers give the same.

A request is known by the `name` in its parameters, so the numbers of slots are left out.
"""

import json
from pathlib import Path

import torch

from tokstress._kinds.engines.history import Client, Setup
from tokstress._kinds.engines.schedulers.scheduler import Live
from tokstress._kinds.engines.schedulers.sglang import UNCOMMITTED, Sglang
from tokstress._kinds.engines.schedulers.vllm import Vllm

CALLS = "calls.jsonl"


def write(**call):
    with open(CALLS, "a") as file:
        print(json.dumps(call), file=file)


def read(path=CALLS):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


class VllmRecorder:
    def __init__(self, vllm_config, req_states):
        self.states, self.names = req_states, {}

    def add_request(self, req_idx, sampling_params):
        if name := (sampling_params.extra_args or {}).get("name"):  # those of the warm-up have none
            self.names[req_idx] = name
            prompt, prefill = (int(e.np[req_idx]) for e in (self.states.prompt_len, self.states.prefill_len))
            write(call="add_request", name=name, prompt_len=prompt, prefill_len=prefill)
        return bool(name)

    def apply_staged_writes(self):
        if self.names:
            write(call="apply_staged_writes")

    def apply(self, logits, ctx):
        if self.names:
            write(
                call="apply",
                requests=[self.request(slot) for slot in ctx.idx_mapping.tolist()],
                on_the_host=[self.names[slot] for slot in ctx.idx_mapping_np.tolist()],
                upper_bounds=ctx.seq_lens_upper_bound_np.tolist()[: len(ctx.idx_mapping)],
                rows=[self.names[slot] for slot in ctx.expanded_idx_mapping.tolist()],
                **{name: getattr(ctx, name).tolist() for name in ("expanded_local_pos", "input_ids", "pos")},
                dtypes={name: str(value.dtype) for name, value in {**vars(ctx), "logits": logits}.items()},
            )
        return logits

    def request(self, slot):
        states = self.states
        return {
            "name": self.names[slot],
            "prompt_len": int(states.prompt_len.gpu[slot]),
            "prefill_len": int(states.prefill_len.gpu[slot]),
            "tokens": states.all_token_ids.gpu[slot, : int(states.total_len.gpu[slot])].tolist(),
        }


class SglangRecorder:
    supports_uncommitted_output_ids = True

    def __call__(self, logits, custom_param_list=None):
        rows = [
            {
                "name": params["name"],
                "prompt": list(params["__req__"].origin_input_ids),
                "output": list(params["__req__"].output_ids),
                "uncommitted": list(params.get(UNCOMMITTED, ())),
                "types": [
                    type(getattr(params["__req__"], e)).__name__ for e in ("origin_input_ids", "output_ids")
                ],
            }
            for params in custom_param_list
        ]
        write(rows=rows, dtype=str(logits.dtype), dimensions=logits.dim())
        return logits


def _live(name, prompt):
    return Live(0, Client(json.dumps({"name": name}), tuple(prompt)), [[]])


def replay_in_vllms_stand_in(calls):
    """It is told what a scheduler decides: who comes, in which order, with what prompt and drafts."""
    scheduler, lives, arrivals = Vllm(VllmRecorder, Setup(width=8, length=64)), {}, []
    for call in calls:
        if call["call"] == "add_request":
            arrivals.append(call["name"])
        if call["call"] != "apply":
            continue
        for request in call["requests"]:
            name, tokens, start = request["name"], request["tokens"], request["prompt_len"]
            live = lives.setdefault(name, _live(name, tokens[:start]))
            first, *others = (row for row, owner in enumerate(call["rows"]) if owner == name)
            live.outputs, live.drafts = [tokens[start:]], [call["input_ids"][row] for row in others]
            live.unread = len(tokens) - 1 - call["pos"][first]
        for name in arrivals:
            scheduler.remove(lives[name])
            scheduler.add(lives[name])
        arrivals.clear()
        batch = scheduler.schedule([lives[each["name"]] for each in call["requests"]], notify=False)
        scheduler.apply(batch, torch.zeros(len(call["rows"]), 8))


def replay_in_sglangs_stand_in(calls):
    scheduler, lives = Sglang(SglangRecorder, Setup(width=8)), {}
    for call in calls:
        for row in call["rows"]:
            if row["name"] not in lives:
                lives[row["name"]] = _live(row["name"], row["prompt"])
                scheduler.add(lives[row["name"]])
            live = lives[row["name"]]
            live.outputs, live.unstored = [row["output"] + row["uncommitted"]], len(row["uncommitted"])
        batch = scheduler.schedule([lives[row["name"]] for row in call["rows"]], notify=False)
        scheduler.apply(batch, torch.zeros(len(batch), 8))
