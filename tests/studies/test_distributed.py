"""Training on two local ranks under torchrun."""

import os
import subprocess
import sys
from pathlib import Path

DDP_SCRIPT = """
import torch
import bp_torch as bp

torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
inputs = torch.linspace(0, 1, 12).view(4, 3)
distributed_net, reference_net = (bp.MLP([3, 4, 2], "threshold", seed=0) for _ in range(2))
ddp_net = torch.nn.parallel.DistributedDataParallel(distributed_net)
for net, batch in ((ddp_net, inputs[rank::2]), (reference_net, inputs)):
    optimizer = bp.Momentum(net.parameters(), lr=0.5)
    for _ in range(3):
        optimizer.zero_grad()
        net(batch).square().mean().backward()
        optimizer.step()
torch.testing.assert_close(distributed_net.state_dict(), reference_net.state_dict())
torch.distributed.destroy_process_group()
"""


def run_torchrun(*arguments):
    """Run two ranks on the loopback interface, assert that they succeed, and return their standard output."""
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    loopback_flags = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})
    process = subprocess.run(
        [*launcher, *loopback_flags, *arguments], capture_output=True, text=True, timeout=200, env=environment
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_mlp_and_momentum_under_ddp_match_single_process():
    Path("ddp.py").write_text(DDP_SCRIPT)
    run_torchrun("ddp.py")


def test_study_command_writes_same_tables_on_one_and_two_ranks(run_cli):
    arguments = ["study", "glyphs", "--hidden", "5", "9", "--lr", "1", "2", "--seeds", "3", "--epochs", "200"]
    stdout = run_torchrun("-m", "bp_torch", *arguments, "--out", "two_ranks")
    assert stdout.count("12 networks") == 1
    status, _, _ = run_cli(*arguments, "--out", "one_rank")
    assert status == 0
    for filename in ("networks.csv", "summary.csv"):
        assert Path("two_ranks", filename).read_text() == Path("one_rank", filename).read_text()
