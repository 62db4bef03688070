"""These scenarios put the logits on a device. With `--device cpu`, PyTorch's lazy backend stands in."""

from collections.abc import Iterator

from tokstress.scenarios import OnDevice, Plan, Subject, scenario


@scenario("offload.tokens")
def tokens(tok: Subject) -> Iterator[Plan]:
    """The processor must give the same tokens on the CPU, on the device, and there through CpuOffload.

    On the CPU, scores.cpu() is the same tensor; on a device it is a copy, and a mask written to it is lost.
    With --device cpu this is an advisory, unless offload.* is asked for. Cure: CpuOffload(processor).
    """
    for number in range(2):
        yield OnDevice(tok.logits.request(number))


@scenario("offload.graphs")
def graphs(tok: Subject) -> Iterator[Plan]:
    """Transfers, graph runs and compilations are counted, with 2 rows and with 8.

    Masking row by row makes a lazy device run and compile graphs for each row, at every step.
    With --device cpu this is an advisory, unless offload.* is asked for. Cure: CpuOffload(processor).
    """
    yield OnDevice(tok.logits.request(rows=2), tok.logits.request(rows=8))
