"""Which line holds the memory, in programs that have no tags."""

import inspect
import json
import warnings

import numpy
import pytest
from support import MiB, command

import weir

torch = pytest.importorskip("torch")


def here():
    return f"(test_sources.py:{inspect.currentframe().f_back.f_lineno})"


def sources(pool):
    return {it["name"]: it["allocated_bytes"] for it in json.loads(pool.report("json"))["sources"]}


def test_numpys_arrays_have_their_line():
    pool = weir.Pool("host", limit="64MiB")
    with weir.numpy.use(pool):
        array, line = numpy.ones(MiB), here()
    assert sources(pool) == {f"test_numpys_arrays_have_their_line {line}": array.nbytes}


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(256, 1024), torch.nn.Linear(1024, 256)

    def forward(self, x):
        hidden, Block.line = self.up(x), here()
        return self.down(hidden.relu())


def trainer(device):
    warnings.filterwarnings("ignore", ".*(AccumulateGrad|no current CUDA context)")
    model = torch.nn.Sequential(*(Block() for _ in range(3))).to(device)
    optimizer = torch.optim.Adam(model.parameters())

    def step(batch):
        output = model(torch.empty(batch, 64, 256, device=device))
        output.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        return output

    return model, step


@pytest.mark.isolated(gpu="torch")
@pytest.mark.parametrize("batch", [2, 32])
def test_the_error_and_the_command_each_name_a_planted_leak(batch, tmp_path):
    weir.torch.install(limit=f"{80 + 4 * batch}MiB")
    pool, (_, step), history = weir.shared_pool("cuda:0"), trainer("cuda"), []
    pool.log_to(tmp_path / "log.csv")
    with pytest.raises(torch.OutOfMemoryError) as error:
        while True:
            kept, line = step(batch).detach() * 2, here()
            history.append(kept)
    pool.log_to(None)
    holders = str(error.value).partition("Largest holders: ")[2].split(";")
    assert any(line in holder for holder in holders[:2]), str(error.value)

    answer = json.loads(command("leaks", "--json", tmp_path / "log.csv").stdout)
    [leak] = answer["leaks"]
    assert line in leak["holder"]
    assert (leak["bytes_per_step"], answer["steps_until_full"]) == (kept.nbytes, 0)
    assert abs(answer["steps"] - len(history)) <= 2
    assert "It does not fit" in command("replay", tmp_path / "log.csv", status=1).stdout


@pytest.mark.isolated(gpu="torch")
@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_the_backward_pass_is_charged_to_its_forward_pass(device):
    weir.torch.install(cpu=True, limit="256MiB", sources="all")
    pool, (model, _) = weir.shared_pool("cuda:0" if device == "cuda" else "host"), trainer(device)
    trainer(device)[1](1)  # cuBLAS makes its workspaces.
    line = f"forward {Block.line} in up: Linear, backward"
    workspaces = sources(pool).get(line, 0)
    with weir.tag("first"):
        hidden = model[0](torch.ones(4, 256, device=device))
    loss = model[1:](hidden).sum()
    with weir.tag("caller"):
        del hidden
        with weir.tag(None if device == "cpu" else "caller"):
            loss.backward()
    del loss
    gradients = sum(weight.nbytes for weight in model[0].parameters())
    assert pool.tag_stats("first").allocated_bytes == gradients
    if device == "cuda":
        assert pool.tag_stats("caller").allocated_bytes == 2 * gradients
    up = sum(weight.nbytes for weight in model[0].up.parameters())
    assert sources(pool)[line] - workspaces == 3 * up


@pytest.mark.isolated(gpu="torch")
def test_the_predicted_batch_is_within_5_percent_of_the_real_one(tmp_path):
    weir.torch.install(limit="2GiB")
    pool = weir.shared_pool("cuda:0")

    def fits(batch, steps):
        _, step = trainer("cuda")
        try:
            for _ in range(steps):
                step(batch)
        except torch.OutOfMemoryError:
            return False
        return True

    assert fits(1, 1)
    for batch, steps in ((4, 4), (8, 3)):
        pool.log_to(tmp_path / f"{batch}.csv")
        assert fits(batch, steps)
        pool.log_to(None)
    logs = tmp_path / "4.csv", tmp_path / "8.csv"
    answer = json.loads(command("fit", *logs, "--batch=4,8", "--capacity=2GiB", "--json").stdout)
    assert answer["batch"] > 500
    assert fits(answer["least_batch"], 2)
    assert not fits(answer["most_batch"] + 1, 2)
    assert 0.95 * answer["batch"] <= answer["least_batch"]
    assert answer["most_batch"] <= 1.05 * answer["batch"]
