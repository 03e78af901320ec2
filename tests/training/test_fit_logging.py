"""The `log_dir` and `progress` arguments of `fit`."""

from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import TensorDataset

import bp_torch as bp
from bp_torch.training.logging.progress_bar import FitProgressBar

ERROR_TAG = "error/mean cross-entropy"


def create_network():
    return bp.MLP([5, 4, 3], "tanh", "softmax", seed=0).double()


def load_curves(directory):
    """Return the (epoch, value) points of each scalar tag."""
    events = EventAccumulator(str(directory)).Reload()
    return {tag: [(point.step, point.value) for point in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


@pytest.mark.parametrize("engine", ["numba", "autograd"])
def test_log_dir_has_the_tags_of_train_and_each_epoch_once_after_a_resume(engine, blobs, digits_run):
    net, dataset = create_network(), TensorDataset(*blobs)
    options = {"validation": dataset, "engine": engine, "log_dir": "logs"}
    history = bp.fit(net, dataset, epochs=4, resume=bp.fit(net, dataset, epochs=2, **options), **options)

    training, validation = load_curves("logs/training"), load_curves("logs/validation")
    assert training.keys() == load_curves(digits_run.directory / "training").keys()
    assert validation.keys() == load_curves(digits_run.directory / "validation").keys()
    assert training[ERROR_TAG] == [pytest.approx(point) for point in enumerate(history.errors, 1)]
    assert validation[ERROR_TAG] == [pytest.approx(result[:2]) for result in history.validation]
    assert [epoch for epoch, _ in training["learning/accuracy"] if epoch] == [1, 2, 3, 4]
    assert history.errors == bp.fit(create_network(), *blobs, epochs=4, engine=engine).errors


def test_fit_rejects_a_file_as_log_dir(blobs):
    Path("logs").touch()
    with pytest.raises(bp.InputError, match="cannot write to log_dir logs"):
        bp.fit(create_network(), *blobs, log_dir="logs")


def test_progress_bar_advances_within_an_epoch(blobs, capsys, monkeypatch):
    monkeypatch.setattr(FitProgressBar, "update", lambda bar, _: bar.refresh())  # removes the redraw interval
    bp.fit(create_network(), TensorDataset(*blobs), engine="autograd", batch_size=30, epochs=2, progress=True)
    stdout, stderr = capsys.readouterr()
    assert stdout == ""
    assert "epoch 2/2, batch 1/2:  75%" in stderr
    assert "epoch 2/2: 100%" in stderr


def test_fit_prints_and_writes_nothing_by_default(blobs, capsys):
    bp.fit(create_network(), TensorDataset(*blobs), engine="autograd", epochs=1)
    assert capsys.readouterr() == ("", "")
    assert not list(Path().iterdir())
