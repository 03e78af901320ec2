from pathlib import Path

import pytest

import bp_torch as bp
from bp_torch.characters.text_grids import read_text_grids


@pytest.mark.parametrize(
    "text",
    [
        "x\n#.#\n.#.\n##.\n",
        "x:\r\n# . #\r\n. # .\r\n# # .\r\n\r\n",
        "\ufeffx\n101\n010\n110",
        "x\n1,0,1\n0,1,0\n1,1,0",
        "x\n* *\n *\n**\n",
        "x\n  X-X  \n  -X-\n  XX-",
    ],
)
def test_read_text_grids_accepts_each_notation(text):
    path = Path("grid.txt")
    path.write_bytes(text.encode())
    (grid,) = read_text_grids(path)
    assert grid.label == "x"
    assert grid.bitmap.tolist() == [[1, 0, 1], [0, 1, 0], [1, 1, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [("#.#\n.#\n#.#", "line 2: 2 columns, expected 3"), ("#.#\n.q.\n#.#", "line 2: 'q'"), ("\n", "empty")],
)
def test_read_text_grids_rejects_malformed_grids(text, message):
    path = Path("grid.txt")
    path.write_text(text)
    with pytest.raises(bp.InputError, match=message):
        read_text_grids(path)
