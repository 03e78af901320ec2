from pathlib import Path

import bp_torch as bp


def test_train_fits_an_alphabet_with_two_samples_per_class(draw_character, run_cli):
    for character, label in {"L": "a", "V": "A", "7": "七"}.items():
        Path("letters", label).mkdir(parents=True)
        for index in range(2):
            image = draw_character(character, pen=4 + 6 * index).rotate(5 * index, fillcolor="white")
            image.save(f"letters/{label}/{index}.png")
    Path("letters/a/.DS_Store").write_text("not an image")
    Path("letters/a/corrupt.png").write_text("not an image")

    status, _, stderr = run_cli("train", "letters", "--epochs", 150, "--out", "run")

    assert status == 2
    assert "No test split" in stderr
    assert "corrupt.png" in stderr
    Path("v.txt").write_text("#...#\n#...#\n.#.#.\n.#.#.\n..#..\n")
    test_inputs = [
        draw_character("L", size=70, ink="red"),
        draw_character("7", size=90).rotate(-8, fillcolor="white"),
        "v.txt",
    ]
    assert bp.predict("run", test_inputs)["prediction"].tolist() == ["a", "七", "A"]


def test_train_accepts_a_file_of_text_grids():
    Path("grids.txt").write_text("T\n#####\n..#..\n..#..\n..#..\n\nL\n#...\n#...\n#...\n####\n")
    run = bp.train("grids.txt", epochs=100)
    assert bp.predict(run, "grids.txt")["prediction"].tolist() == ["T", "L"]
