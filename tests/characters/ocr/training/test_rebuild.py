import shutil
from pathlib import Path

import pytest

import bp_torch as bp
from bp_torch.characters.datasets.downloads import IdxDataset
from bp_torch.characters.ocr.pretrained import WEIGHTS_DIRECTORY
from bp_torch.characters.ocr.synthetic.glyph_sources import find_matplotlib_fonts
from bp_torch.characters.ocr.synthetic.samples import load_background_images
from bp_torch.characters.ocr.training import rebuild

FLAGS = ["--fonts", "fonts", "--photos", "photos", "--share", "1e-4", "--workers", "0"]
DETECTOR_PATH = Path("output/detector.safetensors")
RECOGNIZER_PATH = Path("output/recognizer.safetensors")


@pytest.fixture(autouse=True)
def training_inputs(mnist_stub, monkeypatch):
    """The font and photo directories in `FLAGS`, and a stub in place of the MNIST download."""
    monkeypatch.setattr(rebuild, "load_idx_dataset", lambda *args: IdxDataset(mnist_stub, mnist_stub, classes=[]))
    for directory in ("fonts/hand", "fonts/print"):
        Path(directory).mkdir(parents=True)
        shutil.copy(find_matplotlib_fonts()[0], directory)
    Path("photos").mkdir()
    load_background_images()[0].save("photos/photo.png")


def test_rebuild_writes_both_networks():
    rebuild.main(["output", *FLAGS])
    assert {path.name for path in Path("output").iterdir()} == {path.name for path in WEIGHTS_DIRECTORY.iterdir()}
    for pretrained_path in WEIGHTS_DIRECTORY.iterdir():
        assert repr(bp.load(Path("output", pretrained_path.name))) == repr(bp.load(pretrained_path))


def test_rebuild_requires_an_output_directory(monkeypatch, capsys):
    monkeypatch.setattr(rebuild, "train_network", lambda *args: pytest.fail("training must not start"))
    with pytest.raises(SystemExit):
        rebuild.main(FLAGS)
    assert "required: output_directory" in capsys.readouterr().err


def test_rebuild_rejects_existing_weights_before_training(capsys):
    RECOGNIZER_PATH.parent.mkdir()
    RECOGNIZER_PATH.write_bytes(b"existing weights")
    with pytest.raises(SystemExit):
        rebuild.main(["output", *FLAGS])
    assert f"{RECOGNIZER_PATH} exists" in capsys.readouterr().err
    assert RECOGNIZER_PATH.read_bytes() == b"existing weights"
    assert not DETECTOR_PATH.exists()


def test_rebuild_with_overwrite_replaces_only_the_selected_network():
    DETECTOR_PATH.parent.mkdir()
    for path in (DETECTOR_PATH, RECOGNIZER_PATH):
        path.write_bytes(b"existing weights")
    rebuild.main(["output", *FLAGS, "--overwrite", "--only", "detector"])
    assert repr(bp.load(DETECTOR_PATH)) == repr(bp.Reader.shipped().detector)
    assert RECOGNIZER_PATH.read_bytes() == b"existing weights"


def test_rebuild_resumes_without_overwrite_after_an_interruption(monkeypatch):
    def raise_keyboard_interrupt(*args):
        raise KeyboardInterrupt

    interrupted_config = rebuild.NETWORK_CONFIGS["recognizer"]._replace(compute_loss=raise_keyboard_interrupt)
    with monkeypatch.context() as patch:
        patch.setitem(rebuild.NETWORK_CONFIGS, "recognizer", interrupted_config)
        with pytest.raises(KeyboardInterrupt):
            rebuild.main(["output", *FLAGS])
    detector_bytes = DETECTOR_PATH.read_bytes()

    rebuild.main(["output", *FLAGS])

    assert DETECTOR_PATH.read_bytes() == detector_bytes
    assert set(Path("output").iterdir()) == {DETECTOR_PATH, RECOGNIZER_PATH}
