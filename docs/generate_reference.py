"""Generate docs/reference.md from the docstrings, with griffe2md: python docs/generate_reference.py [OUTPUT_PATH]"""

import argparse
import inspect
import re
from pathlib import Path
from types import ModuleType
from typing import Any

import griffe
import griffe2md

import bp_torch as bp
from bp_torch.applications import SETTING_DECLARATIONS

REFERENCE_PATH = Path(__file__).with_name("reference.md")
NAMESPACES = {"bp": bp, "bp.noise": bp.noise, "bp.nn": bp.nn, "bp.optim": bp.optim}
PARSER_OPTIONS = {"returns_multiple_items": False, "warn_missing_types": False}
RENDER_OPTIONS = {"heading_level": 3, "line_length": 100, "summary": False, "inherited_members": False}
PREAMBLE = """\
<!-- Generated from the docstrings. Do not edit: run `python docs/generate_reference.py`. -->

# API reference

Every public name, after `import bp_torch as bp`. [The library](library.md) shows how to use them together.
"""


def find_public_objects(module: ModuleType) -> dict[str, Any]:
    """Return the functions and classes that `module` exports, in alphabetical order."""
    exports = {name: getattr(module, name) for name in sorted(module.__all__, key=str.casefold)}
    return {name: value for name, value in exports.items() if not inspect.ismodule(value)}


def copy_runtime_definition(function: griffe.Function, runtime_function: Any) -> None:
    """Replace the parsed docstring and signature by the runtime ones, which `document_settings` extends."""
    docstring = inspect.getdoc(runtime_function)
    if runtime_function is bp.train:  # its defaults depend on the task, so its signature omits the settings
        docstring += "\n\nKeyword Args:"
        for name, spec in SETTING_DECLARATIONS.items():
            docstring += f"\n    {name}: {spec.format_docstring()}"
    function.docstring.value = docstring

    annotations = {parameter.name: parameter.annotation for parameter in function.parameters}
    function.parameters = griffe.Parameters()
    for name, parameter in inspect.signature(runtime_function).parameters.items():
        kind = griffe.ParameterKind[parameter.kind.name.lower()]
        default = None if parameter.default is parameter.empty else repr(parameter.default)
        function.parameters.add(griffe.Parameter(name, annotation=annotations.get(name), kind=kind, default=default))


def find_undocumented_members(class_: griffe.Class, runtime_class: type) -> list[str]:
    """Return the public members that have no docstring, own or inherited, and no `Args:` or `Attributes:` entry."""
    class_docstrings = "\n".join(inspect.getdoc(base) or "" for base in runtime_class.__mro__)
    undocumented_names = []
    for name, member in class_.members.items():
        if name.startswith("_") or member.docstring or re.search(rf"^ +{name}:", class_docstrings, re.MULTILINE):
            continue
        runtime_member = getattr(runtime_class, name, None)
        is_inheritable = callable(runtime_member) or isinstance(runtime_member, property)
        if not (is_inheritable and inspect.getdoc(runtime_member)):
            undocumented_names.append(name)
    return sorted(undocumented_names)


def hide_internals(class_: griffe.Class) -> None:
    """Inline the base classes that are not public, and drop members whose description starts with "Internal:"."""
    public_names = {name for module in NAMESPACES.values() for name in module.__all__}
    for base in class_.resolved_bases:
        if base.name not in public_names:
            class_.members = base.members | class_.members
            class_.bases = [other for other in class_.bases if str(other) != base.name] + base.bases
    for name, member in list(class_.members.items()):
        if member.docstring and member.docstring.value.startswith("Internal:"):
            del class_.members[name]
    for section in class_.docstring.parsed:
        if section.kind == griffe.DocstringSectionKind.attributes:
            public_entries = [entry for entry in section.value if not entry.description.startswith("Internal:")]
            if len(public_entries) < len(section.value):
                class_.members.pop("__init__", None)  # its signature lists the internal fields
            section.value = public_entries


def render_entry(public_name: str, definition: griffe.Object, runtime_object: Any) -> str:
    """Return the Markdown of one function or class. Exit with an error if any part of it is undocumented."""
    if not definition.docstring:
        raise SystemExit(f"{public_name} has no docstring")
    if definition.is_class:
        if undocumented_names := find_undocumented_members(definition, runtime_object):
            raise SystemExit(f"{public_name} has undocumented members: {', '.join(undocumented_names)}")
        hide_internals(definition)
    else:
        copy_runtime_definition(definition, runtime_object)
    member_names = [name for name, member in definition.members.items() if member.docstring and name[0] != "_"]
    markdown = griffe2md.render_object_docs(definition, RENDER_OPTIONS | {"members": member_names})
    markdown = markdown.replace("```python", "```py")  # the tests run `python` blocks, and these are signatures
    markdown = re.sub(r"\[\w+\[(\w+)\]\]\(#.*?\)", r"\1", markdown)  # griffe2md links type parameter T as function[T]
    markdown = markdown.replace(f"`{definition.path}`", format_heading(public_name, definition), 1)
    return re.sub(r"^#### `[\w.]+\.", f"#### `{definition.name}.", markdown, flags=re.MULTILINE)


def format_heading(public_name: str, definition: griffe.Object) -> str:
    # Anchors are lowercase, so without the prefix `bp.Study` and `bp.study` would have the same one.
    return f"class `{public_name}`" if definition.is_class else f"`{public_name}`"


def generate_reference() -> str:
    """Return the page: an index, then one entry per object, under the first of its public names."""
    package = griffe.load("bp_torch", docstring_parser="google", docstring_options=PARSER_OPTIONS)
    index, entries = [], []
    anchors = {}  # by the path of the definition
    for prefix, module in NAMESPACES.items():
        index.append(f"\n| [`{prefix}`](#{prefix.replace('.', '')}) | Summary |\n|---|---|")
        entries.append(f"## `{prefix}`")
        for name, runtime_object in find_public_objects(module).items():
            public_name = f"{prefix}.{name}"
            definition = package.modules_collection[f"{runtime_object.__module__}.{runtime_object.__name__}"]
            if definition.path not in anchors:
                entries.append(render_entry(public_name, definition, runtime_object))
                heading = format_heading(public_name, definition)
                anchors[definition.path] = re.sub(r"[`.]", "", heading).replace(" ", "-").lower()
            summary = definition.docstring.value.split("\n\n")[0].replace("\n", " ").replace("|", r"\|")
            index.append(f"| [`{public_name}`](#{anchors[definition.path]}) | {summary} |")

    def resolve_link(match: re.Match[str]) -> str:
        """Point a griffe2md link, whose target is an import path, to its entry. Without one, return only its text."""
        text, path = match.groups()
        return f"[{text}](#{anchors[path]})" if path in anchors else text

    body = re.sub(r"\[([^\[\]]+)\]\(#([\w.]+)\)", resolve_link, "\n\n".join(entries))
    page = PREAMBLE + "\n".join(index) + "\n\n" + body
    return re.sub(r"\n{3,}", "\n\n", page).rstrip() + "\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_path", nargs="?", type=Path, default=REFERENCE_PATH)
    parser.parse_args().output_path.write_text(generate_reference(), encoding="utf-8", newline="\n")
