"""The same tests for each device. PyTorch's lazy backend needs no hardware, and counts its graphs."""

import importlib
import importlib.util
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.importorskip("torch")
pytest.importorskip("llguidance")

import torch
from offload_loops import SCHEMA, WIDTH, Device, allowed, every_other_row

from tokstress.offload import BadWords, CpuOffload, Guided, _crossing

pytestmark = pytest.mark.torch
WARM_UP, STEPS = 3, 12


def start_lazy():
    try:
        importlib.import_module("torch._lazy.metrics")
        try:
            torch.zeros(1, device="lazy")
        except RuntimeError:  # it can be started only once in a process
            importlib.import_module("torch._lazy.ts_backend").init()
    except (ImportError, AttributeError, RuntimeError) as error:
        pytest.skip(f"this PyTorch has no lazy backend: {error}")
    return torch._lazy.mark_step


def start_cuda():
    # Asked without starting CUDA, which would spoil the forks of later tests on a machine that has none.
    if not torch.backends.cuda.is_built() or not torch.cuda.device_count():
        pytest.skip("there is no CUDA device")
    return lambda: None


def start_hpu():
    if importlib.util.find_spec("habana_frameworks") is None:
        pytest.skip("there is no HPU: habana_frameworks is not installed")
    try:
        core = importlib.import_module("habana_frameworks.torch.core")
    except Exception as error:  # without a driver it raises almost anything
        pytest.skip(f"habana_frameworks cannot be imported: {error}")
    if not torch.hpu.is_available():
        pytest.skip("there is no HPU")
    return core.mark_step


@pytest.fixture(params=["lazy", "cuda", "hpu"])
def device(request):
    {"lazy": start_lazy, "cuda": start_cuda, "hpu": start_hpu}[request.param]()
    return request.param


def processors(tok, batch):
    return {
        "offload": CpuOffload([BadWords(tok, ["name"]), Guided.regex(tok, "[a-z ]+")]),
        "per row": every_other_row(tok, batch),
        "guided alone": Guided.json_schema(tok, SCHEMA),
        "bad words alone": BadWords(tok, ["the", "a"]),
    }


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["offload", "per row", "guided alone", "bad words alone"])
def test_on_and_off_the_device_give_the_same_scores(tok, device, dtype, name):
    here, there, ids = processors(tok, 3)[name], processors(tok, 3)[name], torch.ones(3, 1, dtype=torch.long)
    for step in range(12):
        scores = torch.randn(WIDTH, 3, generator=torch.Generator().manual_seed(step)).to(dtype)
        result, expected = there(ids.to(device), scores.to(device).t()), here(ids, scores.t())
        assert (result.device.type, result.dtype) == (device, dtype)
        assert torch.equal(result.cpu(), expected)
        ids = torch.cat([ids, expected.argmax(-1, keepdim=True)], dim=1)
        there = pickle.loads(pickle.dumps(there))


def test_one_buffer_serves_every_step_and_no_result_is_overwritten(device):
    addresses = set()

    def adds_one(ids, scores):
        assert device != "cuda" or scores.is_pinned()
        addresses.add(scores.data_ptr())
        return scores.add_(1)

    results = []
    for step in range(10):
        with torch.inference_mode(step % 2 == 0 and device != "lazy"):  # the lazy backend has no such mode
            results.append(CpuOffload(adds_one)([], torch.full((4, 50_000), float(step)).to(device)))
    assert [each.cpu().unique().tolist() for each in results] == [[step + 1] for step in range(10)]
    assert len(addresses) == 1 or device == "hpu"  # which may keep a source until its graph has run


def test_a_processor_may_keep_the_scores_that_it_was_given(device):
    kept = []
    offload = CpuOffload(lambda ids, scores: kept.append(scores[0]) or scores)
    for step in range(20):
        offload([], torch.full((2, 9), float(step)).to(device))
    assert [each[0].item() for each in kept] == list(range(20))
    kept.clear()
    assert len(_crossing._idle[device == "cuda"]) == 8


@pytest.mark.parametrize("start", [start_cuda, start_hpu])
def test_threads_never_see_each_others_scores_on_hardware(start):
    start()
    device, offload = start.__name__.removeprefix("start_"), CpuOffload(lambda ids, scores: scores.add_(1))

    def work(value):
        results = [offload([], torch.full((8, 128_256), float(value), device=device)) for _ in range(20)]
        return torch.stack(results).cpu().unique().tolist()

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(work, range(16))) == [[value + 1] for value in range(16)]


def test_threads_are_never_lent_the_same_buffer_whatever_their_mode():
    def work(value):
        for step in range(200):
            with torch.inference_mode(step % 2 == 0):
                buffer = _crossing._borrow_buffer(torch.Size([2, 5000 + value]), torch.float32, pinned=False)
                if not buffer.fill_(value).eq(value).all():
                    return False
        return True

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(work, range(8)))


def row_by_row(tok, batch):
    """The control: each row's ids are read from the device, and its mask is made there from a list."""
    guides = [Guided.json_schema(tok, SCHEMA) for _ in range(batch)]

    def processor(input_ids, scores):
        rows, on_device = [], input_ids.to(scores.device)
        for row, guide in enumerate(guides):
            tokens = torch.tensor(allowed(guide(on_device[row, 1:].cpu(), torch.zeros(WIDTH))))
            mask = torch.full((WIDTH,), -torch.inf, device=scores.device)
            rows.append(scores[row] + mask.index_fill(0, tokens.to(scores.device), 0))
        return torch.stack(rows)

    return processor


def counted(batch, processor):
    """Graph runs for each step, compilations, and the tokens."""
    loop, metrics = Device("lazy", batch, start_lazy()), torch._lazy.metrics
    for step in range(WARM_UP + STEPS):
        if step == WARM_UP:
            metrics.reset()
        loop.step(processor)
    compiled, reused = (metrics.counter_value(name) or 0 for name in ("UncachedCompile", "CachedCompile"))
    return (compiled + reused) / STEPS, compiled, loop.ids.tolist()


@pytest.mark.parametrize("batch", [1, 4, 16])
def test_on_a_lazy_device_offload_adds_one_graph_a_step_and_no_compilation(tok, batch):
    start_lazy()
    unguided, compiled, _ = counted(batch, lambda ids, scores: scores)
    assert (unguided, compiled) == (1, 0)
    assert counted(batch, CpuOffload.per_row([None] * batch))[:2] == (unguided, 0)
    for offload in (CpuOffload(Guided.json_schema(tok, SCHEMA)), every_other_row(tok, batch)):
        assert counted(batch, offload)[:2] == (unguided + 1, 0)
    offload = CpuOffload(Guided.json_schema(tok, SCHEMA))
    assert counted(batch, lambda ids, scores: offload(ids.to("lazy"), scores))[:2] == (unguided + 1, 0)


def test_ids_that_are_still_pending_on_a_lazy_device_share_the_scores_graph(tok):
    start_lazy()
    offload = CpuOffload(Guided.json_schema(tok, SCHEMA))
    assert counted(4, lambda ids, scores: offload(ids.to("lazy") * 1, scores))[0] == 2


def test_the_row_by_row_control_grows_with_the_batch_and_gives_the_same_tokens(tok):
    start_lazy()
    for batch in (2, 8):
        graphs, compiled, tokens = counted(batch, row_by_row(tok, batch))
        assert graphs > batch
        assert compiled >= STEPS
        assert tokens == counted(batch, CpuOffload(Guided.json_schema(tok, SCHEMA)))[2]
