"""One reader for each file format. `file_reader.read_table` selects among them."""
