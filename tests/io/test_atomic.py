from pathlib import Path

import pytest

from bp_torch.io.atomic import open_atomic


def test_open_atomic_keeps_the_original_file_if_the_write_is_interrupted():
    Path("file").write_text("old")
    with pytest.raises(KeyboardInterrupt), open_atomic("file") as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [path.read_text() for path in Path().iterdir()] == ["old"]
