from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import bp_torch as bp

EXAMPLE_IMAGE_PATH = Path(__file__).parents[4] / "data/numbers.jpg"


def test_train_numbers_reduces_the_loss_and_resumes(run_cli, draw_character):
    status, _, stderr = run_cli("train", "numbers", "--epochs", 2, "--out", "run")
    assert status == 0
    assert "strokes and fonts" in stderr
    assert Path("run/readings.png").exists()

    run = bp.train(resume="run", epochs=4)
    losses = EventAccumulator("run/training").Reload().Scalars("error/CTC loss of a character")
    assert run.history.epochs == 4
    assert losses[-1].value < losses[0].value / 2

    status, _, _ = run_cli("read", "--model", "run", EXAMPLE_IMAGE_PATH)
    assert status == 0
    with pytest.raises(bp.InputError, match="`read`"):
        bp.predict("run", draw_character("2"))


@pytest.mark.gpu
def test_train_numbers_runs_on_cuda():
    assert bp.train("numbers", epochs=2, device="cuda").history.epochs == 2
