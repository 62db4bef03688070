"""The ways in which an object crosses a process boundary, and choosing among them by name."""

import pickle
from collections.abc import Sequence

from tokstress._data.errors import UsageError, unknown

START_METHODS = ("spawn", "forkserver", "fork")
CHANNELS = {
    "pickle": "the pickle module, protocols 2 to the highest",
    "cloudpickle": "as Ray, Dask and serving engines send objects",
    "deepcopy": "copy.deepcopy, within one process",
    "queue": "a multiprocessing.Queue",
    "pipe": "a multiprocessing.Pipe",
    "process": "the arguments of a multiprocessing.Process",
    "pool": "a task for a process pool",
    "interpreter": "cloudpickle, to an unrelated interpreter, as on a remote worker",
    "dataloader": "the dataset of torch's DataLoader workers",
}
_VARIANTS = {
    "pickle": tuple(str(number) for number in range(2, pickle.HIGHEST_PROTOCOL + 1)),
    **dict.fromkeys(("queue", "pipe", "process", "pool", "dataloader"), START_METHODS),
}
ALL = tuple(
    f"{channel}:{variant}".rstrip(":") for channel in CHANNELS for variant in _VARIANTS.get(channel, ("",))
)


def select(names: Sequence[str]) -> tuple[str, ...]:
    """A name is a channel (`queue`), a start method (`spawn`), both (`queue:spawn`), `all` or `none`."""
    if "none" in names:
        if set(names) != {"none"}:
            raise UsageError("the transport 'none' cannot be combined with others")
        return ()
    known = ("all", "none", *CHANNELS, *START_METHODS, *ALL)
    for name in names:
        if name not in known:
            raise unknown("transport", str(name), dict.fromkeys(known))
    return tuple(each for each in ALL if not names or {"all", each, *each.split(":")} & set(names))


def channel(transport: str) -> str:
    return transport.partition(":")[0]


def variant(transport: str) -> str:
    """Its protocol or start method."""
    return transport.partition(":")[2]


def is_bytes(transport: str) -> bool:
    """It only makes bytes, which any process may then load."""
    return channel(transport) in ("pickle", "cloudpickle")
