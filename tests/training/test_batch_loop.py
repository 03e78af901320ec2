from functools import partial

import pytest
import torch

import bp_torch as bp
from bp_torch.training.batch_loop import BatchLoop, BatchLoopConfig
from bp_torch.training.checkpoint import load_checkpoint, save_checkpoint
from bp_torch.training.synthetic import generate_batches

STEP_COUNT = 10
STEPS_PER_EPOCH = 4


def generate_batch(rng):
    inputs = rng.random((8, 3), "float32")
    return inputs, inputs[:, :1].copy()


def compute_learning_rate(step):
    return 0.5 / (step + 1)


def compute_loss(net, batch):
    inputs, targets = batch
    return (net(inputs) - targets).square().mean()


def create_loop(resume=None, dropout=0.0, schedule=compute_learning_rate):
    net = bp.MLP([3, 5, 1], dropout=dropout, seed=0)
    config = BatchLoopConfig(
        load_batches=partial(generate_batches, generate_batch, seed=0),
        compute_loss=partial(compute_loss, net),
        compute_learning_rate=schedule,
        step_count=STEP_COUNT,
        steps_per_epoch=STEPS_PER_EPOCH,
    )
    return BatchLoop(net, bp.Momentum(net.parameters()), config, resume)


def test_batch_loop_equals_plain_loop():
    net, losses = bp.MLP([3, 5, 1], seed=0), []
    optimizer = bp.Momentum(net.parameters())
    for step, batch in enumerate(generate_batches(generate_batch, range(STEP_COUNT), seed=0)):
        optimizer.param_groups[0]["lr"] = compute_learning_rate(step)
        optimizer.zero_grad()
        loss = compute_loss(net, map(torch.from_numpy, batch))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

    loop = create_loop()
    history = loop.run()
    torch.testing.assert_close(loop.net.state_dict(), net.state_dict(), rtol=0, atol=0)
    assert history.errors == pytest.approx([sum(losses[:4]) / 4, sum(losses[4:8]) / 4, sum(losses[8:]) / 2])
    assert history.stopped == "epochs"


def test_batch_loop_resumed_after_interrupt_equals_uninterrupted_run():
    def interrupt_at_step_6(step):
        if step == 6:
            raise KeyboardInterrupt
        return compute_learning_rate(step)

    uninterrupted = create_loop(dropout=0.3)
    uninterrupted.run()
    history = create_loop(dropout=0.3, schedule=interrupt_at_step_6).run()
    assert (history.stopped, history.epochs) == ("interrupted", 1)

    save_checkpoint(history, "checkpoint")
    resumed = create_loop(load_checkpoint("checkpoint")[0], dropout=0.3)
    assert resumed.run().errors == uninterrupted.history.errors
    torch.testing.assert_close(resumed.net.state_dict(), uninterrupted.net.state_dict(), rtol=0, atol=0)
    assert not resumed.net.training


def test_batch_loop_restores_last_finite_epoch_after_divergence():
    weights_by_epoch = {}

    def record_weights(net, history):
        weights_by_epoch.setdefault(history.epochs, net.layers[0].weight.detach().clone())

    loop = create_loop(schedule=lambda step: 0.1 if step < 7 else float("inf"))
    history = loop.run([record_weights])
    assert (history.stopped, history.epochs) == ("diverged", 1)
    assert torch.equal(loop.net.layers[0].weight, weights_by_epoch[1])


def test_batch_loop_rejects_resume_of_diverged_run():
    history = create_loop(schedule=lambda step: float("inf")).run()
    with pytest.raises(bp.InputError, match="that run diverged"):
        create_loop(history)


def test_batch_loop_rejects_resume_of_another_network():
    history = create_loop().run()
    history.progress.state["net.layers.0.weight"] = torch.zeros(4, 3)
    with pytest.raises(bp.InputError, match=r"has shape \(4, 3\), expected \(5, 3\)"):
        create_loop(history)
