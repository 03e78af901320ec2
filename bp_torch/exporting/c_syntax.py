"""Format C declarations and statements."""

import textwrap


def format_array(declaration: str, length: int | str, rows: list[str]) -> str:
    """Return an array definition whose initializer has one line per element of `rows`."""
    initializer = "".join(f"    {row},\n" for row in rows)
    return f"{declaration}[{length}] = {{\n{initializer}}};"


def format_loop(count: int | str, statement: str) -> str:
    """Return a loop that executes `statement` for each index `j` below `count`."""
    return f"for (int j = 0; j < {count}; j++) {statement}"


def format_function(signature: str, statements: list[str]) -> str:
    body = textwrap.indent("\n".join(statements), "    ")
    return f"{signature}\n{{\n{body}\n}}"


def format_string_literal(text: str) -> str:
    """Return `text` as a C string literal. Question marks are escaped because ??/ is the trigraph for a backslash."""
    characters = []
    for character in text:
        if character in '"\\?':
            characters.append("\\" + character)
        elif character.isprintable():
            characters.append(character)
        else:
            characters += [f"\\{byte:03o}" for byte in character.encode(errors="backslashreplace")]
    return f'"{"".join(characters)}"'
