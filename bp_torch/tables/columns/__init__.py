"""The in-memory `Table`, and the parsing of its columns as numbers, dates or labels."""
