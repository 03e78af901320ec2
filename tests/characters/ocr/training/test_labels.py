from pathlib import Path

import pytest

import bp_torch as bp
from bp_torch.characters.ocr.training.labels import read_labels

DIRECTORY = Path("lines")


def write_labels(content, filename="labels.csv", encoding="utf-8"):
    (DIRECTORY / "images").mkdir(parents=True, exist_ok=True)
    for image_name in ("007.png", "images/b.jpg"):
        (DIRECTORY / image_name).touch()
    (DIRECTORY / filename).write_bytes(content.encode(encoding))


def read_texts():
    labels, errors = read_labels(DIRECTORY)
    return {label.path.relative_to(DIRECTORY).as_posix(): label.text for label in labels}, errors


@pytest.mark.parametrize(
    "content",
    [
        'file,text\n007.png,007\nimages/b.jpg,"1,5 é"\n',
        "file,text\n007.png,007\nimages/b.jpg,1,5 é\n",
        "\ufeffDatei;Wert\r\n007.png;007\r\n;\r\nimages\\b.jpg;1,5 é\r\n",
        "sep=;\nMy lines\n\nfile;text;\n007.png; 007 ;\nb.jpg;1,5  e\u0301;\n",
        "007\t007.png\n1,5 é\tB.JPG\n",
        "id|value\n007|007\nb|1,5 é\n",
        ',image,writer,Label\n0,007.png,Ann,007\n1,b.jpg,Bo,"1,5 é"\n',
        'file,line,text,confidence\n"lines/007.png",1,"007",0.9\n"lines/images/b.jpg",1,"1,5 é",1.0\n',
    ],
)
def test_read_labels_accepts_common_layouts(content):
    write_labels(content)
    assert read_texts() == ({"007.png": "007", "images/b.jpg": "1,5 é"}, [])


def test_read_labels_prefers_the_default_filename_and_decodes_utf16():
    write_labels("007.png,other", "export.csv")
    write_labels("007.png\t'-5 -3\nb.jpg\tNA", "truth.txt", "utf-16")
    assert read_texts() == ({"007.png": "-5 -3", "images/b.jpg": "NA"}, [])


def test_read_labels_keeps_missing_images_and_reports_invalid_rows():
    write_labels("missing.png,1\n007.png,2\n007.png,3\nb.jpg,\n")
    texts, errors = read_texts()
    assert texts == {"missing.png": "1", "007.png": "2"}
    assert len(errors) == 2
    assert "line 3 gives 007.png a second text" in errors[0]
    assert "line 4 has no text" in errors[1]


@pytest.mark.parametrize(
    ("content", "filename", "message"),
    [
        ("007.png,1", "notes.md", "has no CSV file"),
        ("", "labels.csv", "names no image"),
        ("file,text\nother.png,1", "labels.csv", "names no image"),
        ("007.png,1,5\nb.jpg,2", "labels.csv", "2 columns besides the file names"),
        ("file,text\n007.png,", "labels.csv", "no row with both"),
    ],
)
def test_read_labels_rejects_unusable_files(content, filename, message):
    write_labels(content, filename)
    with pytest.raises(bp.InputError, match=message):
        read_texts()
