import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import skimage.data
from PIL import Image

import bp_torch as bp
from bp_torch.io.tensor_files import read_tensors, write_tensors
from bp_torch.noise import rebuild
from bp_torch.noise.models.pretrained import WEIGHTS_DIRECTORY

RESTORER_ARGUMENTS = ["--photos", "photos", "--only", "restorer", "--device", "cpu", "--workers", "0"]
PRETRAINED_RESTORER_PATH = WEIGHTS_DIRECTORY / "restorer.safetensors"


@pytest.fixture
def photo_directory():
    Path("photos").mkdir()
    Image.fromarray(skimage.data.coffee()).save("photos/coffee.png")


@pytest.fixture
def small_restorer_config(photo_directory, monkeypatch):
    config = rebuild.TRAINING_CONFIGS["restorer"]._replace(batch_size=2, shard_count=1, step_count=4)
    monkeypatch.setitem(rebuild.TRAINING_CONFIGS, "restorer", config)


def test_rebuild_writes_every_network(photo_directory):
    command = [sys.executable, "-m", "bp_torch.noise.rebuild", "new", "--share", "0.0001", "--photos", "photos"]
    subprocess.run(command, check=True, capture_output=True)
    assert {path.name for path in Path("new").iterdir()} == {path.name for path in WEIGHTS_DIRECTORY.iterdir()}
    for path in WEIGHTS_DIRECTORY.iterdir():
        assert repr(bp.load(f"new/{path.name}")) == repr(bp.load(path))


def test_rebuild_resumes_to_the_same_weights(small_restorer_config, monkeypatch):
    def raise_interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    monkeypatch.setattr("bp_torch.training.synthetic.STEPS_BETWEEN_CHECKPOINTS", 2)
    rebuild.main(["uninterrupted", *RESTORER_ARGUMENTS])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("builtins.print", raise_interrupt)  # progress is printed after each checkpoint
        rebuild.main(["resumed", *RESTORER_ARGUMENTS])
    assert Path("resumed/restorer.checkpoint").exists()

    rebuild.main(["resumed", *RESTORER_ARGUMENTS])
    assert Path("resumed/restorer.safetensors").read_bytes() == Path("uninterrupted/restorer.safetensors").read_bytes()


def test_rebuild_resumes_after_a_network_has_finished(small_restorer_config, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", lambda *args, **kwargs: None)  # keep the checkpoint, as an interruption does
        rebuild.main(["new", *RESTORER_ARGUMENTS])
    expected = Path("new/restorer.safetensors").read_bytes()

    rebuild.main(["new", *RESTORER_ARGUMENTS])
    assert Path("new/restorer.safetensors").read_bytes() == expected


def test_rebuild_requires_an_output_directory(capsys, monkeypatch):
    monkeypatch.setattr(rebuild, "train_network", lambda *args: pytest.fail("training started"))
    with pytest.raises(SystemExit):
        rebuild.main(RESTORER_ARGUMENTS)
    assert "required: output_directory" in capsys.readouterr().err


def test_rebuild_replaces_existing_weights_only_with_overwrite(small_restorer_config, capsys):
    path = Path("new/restorer.safetensors")
    path.parent.mkdir()
    path.write_bytes(b"earlier weights")
    with pytest.raises(SystemExit):
        rebuild.main(["new", *RESTORER_ARGUMENTS])
    assert "add --overwrite" in capsys.readouterr().err
    assert path.read_bytes() == b"earlier weights"

    rebuild.main(["new", *RESTORER_ARGUMENTS, "--overwrite"])
    assert type(bp.load(path)).__name__ == "Restorer"


def test_rebuild_rejects_the_package_directory_but_replaces_a_copy_of_it(small_restorer_config, monkeypatch, capsys):
    pretrained_bytes = PRETRAINED_RESTORER_PATH.read_bytes()
    for directory in ("package", "copy"):
        shutil.copytree(WEIGHTS_DIRECTORY, directory)
    monkeypatch.setattr(rebuild, "WEIGHTS_DIRECTORY", Path("package"))
    with pytest.raises(SystemExit):
        rebuild.main(["package", *RESTORER_ARGUMENTS])
    assert "add --overwrite" in capsys.readouterr().err
    assert Path("package/restorer.safetensors").read_bytes() == pretrained_bytes

    rebuild.main(["copy", *RESTORER_ARGUMENTS])
    assert Path("copy/restorer.safetensors").read_bytes() != pretrained_bytes


def test_rebuild_replaces_a_copy_of_the_pretrained_weights_with_other_metadata(small_restorer_config):
    path = Path("copy/restorer.safetensors")
    tensors, description = read_tensors(PRETRAINED_RESTORER_PATH, "model")
    write_tensors(path, tensors, "model", dict(reversed(description.items())))
    copied_bytes = path.read_bytes()
    assert copied_bytes != PRETRAINED_RESTORER_PATH.read_bytes()

    rebuild.main(["copy", *RESTORER_ARGUMENTS])
    assert path.read_bytes() != copied_bytes
