from collections import OrderedDict, UserDict, namedtuple

import pytest
import torch
from engines import needs_two_gpus
from torch.nn.utils.rnn import PackedSequence, pack_sequence
from torch.utils.data import DataLoader

from tokenpipe.data import DeviceLoader
from tokenpipe.data.device_loader import _one_ahead

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
CUDA = pytest.param("cuda", marks=needs_cuda)

Pair = namedtuple("Pair", "ids name")


class Box:
    def __init__(self, content):
        self.content = content

    def to(self, device):
        return Box(self.content.to(device))


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_it_keeps_the_loaders_length_and_order_in_every_epoch(device):
    loader = DeviceLoader(DataLoader(range(5), batch_size=2), device)
    assert len(loader) == 3
    for _ in range(2):
        assert [batch.tolist() for batch in loader] == [[0, 1], [2, 3], [4]]


@pytest.mark.parametrize("device", ["meta", CUDA])
def test_it_moves_everything_movable_and_keeps_the_containers(device):
    ones = torch.ones(1).expand(2)
    batch = OrderedDict(
        nested=[(ones, 3), UserDict(ids=ones)],
        pair=Pair(ones, "a"),
        box=Box(ones),
        packed=pack_sequence([ones]),
    )
    (moved,) = DeviceLoader([batch], device)
    (tensor, number), mapping = moved["nested"]
    tensors = tensor, mapping["ids"], moved["pair"].ids, moved["box"].content, moved["packed"].data
    assert {tensor.device.type for tensor in tensors} == {device}
    assert (number, moved["pair"].name) == (3, "a")
    assert (type(moved), type(mapping)) == (OrderedDict, UserDict)
    assert [type(part) for part in moved.values()] == [list, Pair, Box, PackedSequence]
    assert moved["packed"].batch_sizes.is_cpu
    assert batch["nested"][1]["ids"] is ones


def test_a_loader_without_a_length():
    loader = DeviceLoader(iter([["a", "b"]]), "cpu")
    with pytest.raises(TypeError, match="no len"):
        len(loader)
    assert list(loader) == [["a", "b"]]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([], "gpu"), ValueError, "not a device"),
        (([], "cuda:99"), ValueError, "Cannot use cuda:99"),
        (("cpu", []), TypeError, "loader comes first"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        DeviceLoader(*arguments)


def test_prefetching_runs_exactly_one_ahead():
    source = iter(range(5))
    assert next(_one_ahead(source)) == 0
    assert next(source) == 2
    assert [list(_one_ahead(range(count))) for count in range(3)] == [[], [0], [0, 1]]


def test_prefetching_delivers_the_good_batches_before_an_error():
    numbers = _one_ahead(map(int, ["1", "2", "bad"]))
    assert (next(numbers), next(numbers)) == (1, 2)
    with pytest.raises(ValueError, match="bad"):
        next(numbers)


@pytest.mark.parametrize("device", [CUDA, pytest.param("cuda:1", marks=needs_two_gpus)])
@pytest.mark.parametrize("boxed", [False, True])
def test_a_batch_is_not_overwritten_while_a_slow_model_still_needs_it(device, boxed):
    tensors = (torch.full((2**20,), number) for number in range(20))
    weight = torch.eye(4096, device=device)
    sums = []
    for batch in DeviceLoader(map(Box, tensors) if boxed else tensors, device):
        weight = weight @ weight @ weight  # keeps the device behind the host
        sums.append((batch.content if boxed else batch).sum())
    assert torch.stack(sums).tolist() == [number * 2**20 for number in range(20)]
    assert sums[0].device == weight.device
    assert torch.cuda.current_device() == 0


@needs_cuda
@pytest.mark.parametrize("place", ["pinned", "cuda"])
def test_a_loader_may_fill_its_own_buffer_again(place):
    buffer = torch.empty(2**22, pin_memory=True) if place == "pinned" else torch.empty(2**22, device="cuda")
    weight, sums = torch.eye(4096, device="cuda"), []
    for batch in DeviceLoader((buffer.fill_(number) for number in range(8)), "cuda"):
        weight = weight @ weight @ weight  # keeps the device behind the host
        sums.append(batch.double().sum())
    assert torch.stack(sums).tolist() == [number * 2**22 for number in range(8)]


@needs_cuda
def test_channels_last_is_kept_and_every_pass_takes_one_stream():
    images = torch.ones(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    streams = set()
    loader = DeviceLoader([images], "cuda", transform=lambda batch: streams.add(torch.cuda.current_stream()) or batch)
    assert all(batch.is_contiguous(memory_format=torch.channels_last) for _ in range(3) for batch in loader)
    assert len(streams) == 1


@needs_cuda
def test_after_a_break_the_batch_that_was_fetched_ahead_is_waited_for():
    weight, count = torch.eye(4096, device="cuda"), torch.zeros((), device="cuda")
    for _ in DeviceLoader([weight] * 3, "cuda", transform=lambda batch: count.add_((batch @ batch @ batch)[0, 0])):
        break
    assert count.item() == 2
