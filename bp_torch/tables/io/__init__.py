"""Load a `Table` from a file, a DataFrame or an array. The entry point is `file_formats.load_table`."""
