import pytest
import torch

import bp_torch as bp
from bp_torch.training.checkpoint import load_checkpoint, save_checkpoint


@pytest.mark.parametrize("task", ["xor", "parity"])
def test_grow_reaches_goal_from_one_unit(task):
    run = bp.train(task, hidden="grow")
    assert run.history.stopped == "goal"
    assert run.metrics["test_accuracy"] == 1
    assert [stage.hidden for stage in run.history.stages] == list(range(1, run.model.net.sizes[1] + 1))


def test_grow_without_goal_restores_best_size(blobs):
    inputs, labels = blobs
    net = bp.MLP([5, 1, 3], "tanh", "softmax", seed=0)
    history = bp.grow(net, inputs[:30], labels[:30], validation=(inputs[30:], labels[30:]), epochs=30)
    assert [stage.kept for stage in history.stages[-6:]] == [True] + [False] * 5
    assert net.sizes[1] == history.stages[-6].hidden


def test_grow_resumed_after_last_stage_leaves_network_in_evaluation_mode(blobs):
    net, resumed_net = (bp.MLP([5, 1, 3], dropout=0.5, seed=0) for _ in range(2))
    history = bp.grow(net, *blobs, most=2, epochs=2)
    resumed_history = bp.grow(resumed_net, *blobs, most=2, epochs=2, resume=history)
    assert resumed_history.stages == history.stages
    assert not resumed_net.training


@pytest.mark.parametrize("resize", [bp.grow, bp.prune])
def test_grow_and_prune_reject_optimizer_instance(resize, blobs):
    net = bp.MLP([5, 4, 3], seed=0)
    with pytest.raises(bp.InputError, match="pass the name of an update rule"):
        resize(net, *blobs, optimizer=torch.optim.SGD(net.parameters()))


def test_prune_stops_at_smallest_size_that_reaches_goal():
    run = bp.train("xor", hidden="prune")
    assert run.history.stopped == "goal"
    assert run.metrics["test_accuracy"] == 1
    assert run.model.net.sizes[1] in (2, 3)
    assert not run.history.stages[-1].kept


def test_prune_resumed_from_checkpoint_equals_uninterrupted_run(blobs):
    def interrupt_after_two_stages(net, history):
        if len(history.stages) == 2 and not history.stopped:
            raise KeyboardInterrupt

    reference_net, interrupted_net, resumed_net = (bp.MLP([5, 20, 3], seed=0) for _ in range(3))
    options = {"epochs": 10, "validation": blobs}
    reference_history = bp.prune(reference_net, *blobs, **options)
    save_checkpoint(bp.prune(interrupted_net, *blobs, callbacks=[interrupt_after_two_stages], **options), "checkpoint")
    resumed_history = bp.prune(resumed_net, *blobs, resume=load_checkpoint("checkpoint")[0], **options)
    assert resumed_history.errors == reference_history.errors
    assert resumed_history.stages == reference_history.stages
    torch.testing.assert_close(resumed_net.state_dict(), reference_net.state_dict(), rtol=0, atol=0)
