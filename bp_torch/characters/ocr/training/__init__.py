"""Training of the text detector and the text recognizer."""
