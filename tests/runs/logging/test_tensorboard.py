from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata
from torch.utils.tensorboard import SummaryWriter

import bp_torch as bp

SQUARED_ERROR_TAG = "error/mean error ½Σ(t − o)²"


def load_tensorboard_runs(directory):
    """Return the events of each TensorBoard run under `directory`, by run name."""
    run_directories = {path.parent for path in Path(directory).rglob("events.*")}
    return {str(path.relative_to(directory)): EventAccumulator(str(path)).Reload() for path in run_directories}


def get_curve(events, tag):
    return {event.step: event.value for event in events.Scalars(tag)}


def test_error_curves_share_the_alphabetically_first_tag(digits_run):
    """TensorBoard then shows both curves in one chart on its first page."""
    runs = load_tensorboard_runs(digits_run.directory)
    assert set(runs) == {"training", "validation", "results"}
    first_tag = min(
        tag for events in runs.values() for kind in ("scalars", "images", "histograms") for tag in events.Tags()[kind]
    )
    assert first_tag == "error/mean cross-entropy"
    assert get_curve(runs["training"], first_tag)[150] == pytest.approx(digits_run.history.error)
    assert get_curve(runs["validation"], first_tag)[150] == pytest.approx(digits_run.history.validation[-1].error)


def test_training_run_logs_learning_rate_accuracy_and_histograms(digits_run):
    events = load_tensorboard_runs(digits_run.directory)["training"]
    learning_rates = get_curve(events, "learning/rate")
    assert learning_rates[1] == pytest.approx(0.05)
    assert learning_rates[150] < 1e-4
    accuracies = get_curve(events, "learning/accuracy")
    assert accuracies[0] < 0.3
    assert accuracies[150] > 0.98
    assert len(events.Tags()["histograms"]) == 4


def test_results_run_logs_figures_to_one_event_file(digits_run):
    events = load_tensorboard_runs(digits_run.directory)["results"]
    assert {"pictures/confusion", "pictures/misread"} <= set(events.Tags()["images"])
    assert len(list((digits_run.directory / "results").iterdir())) == 1  # a running server may ignore a second file


def test_gradient_curves_show_vanishing_gradient():
    bp.train("glyphs", hidden="10x10x10x10", epochs=2, out="run")
    events = load_tensorboard_runs("run")["training"]
    gradient_rms = [get_curve(events, f"learning/size of gradient, layer {number}")[0] for number in range(1, 6)]
    assert gradient_rms == sorted(gradient_rms)
    assert gradient_rms[0] < gradient_rms[-1] / 100


def test_resume_replaces_results_and_extends_curves():
    bp.train("sine", epochs=5, out="run")
    bp.train(resume="run", epochs=9, lr=0.002)
    runs = load_tensorboard_runs("run")
    assert set(runs) == {"training", "test", "results-2"}
    content = runs["results-2"].PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    assert metadata.parse_session_start_info_plugin_data(content).hparams["lr"].number_value == 0.002
    learning_rates = get_curve(runs["training"], "learning/rate")
    assert [learning_rates[5], learning_rates[6]] == pytest.approx([0.01, 0.002])
    assert len(runs["training"].Scalars(SQUARED_ERROR_TAG)) == 9


def test_resume_failure_restores_curves():
    bp.train("sine", epochs=5, out="run")
    bp.train(resume="run", epochs=50, lr=0.5)
    assert max(get_curve(load_tensorboard_runs("run")["training"], SQUARED_ERROR_TAG)) == 5


def test_run_logger_keeps_user_event_files():
    bp.train("sine", epochs=5, out="run")
    with SummaryWriter("run") as writer:
        writer.add_scalar("custom/metric", 0.5, 3)
    (event_path,) = Path("run").glob("events.out.tfevents.*")
    expected_bytes = event_path.read_bytes()

    bp.train(resume="run", epochs=9)
    assert event_path.read_bytes() == expected_bytes
