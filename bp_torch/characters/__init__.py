"""Character recognition: datasets, preprocessing, single-character classification and OCR."""
