"""Write docs/api.md from the public docstrings: python docs/generate_api.py"""

import inspect
import re
import textwrap
from pathlib import Path

import napari_deshadow

OUTPUT_PATH = Path(__file__).with_name("api.md")
HEADER = """# API reference

These are the public names of `napari_deshadow`. [Scripting](scripting.md) shows how they fit
together. `python docs/generate_api.py` generates this page from their docstrings.
"""


def split_sections(docstring):
    """Return the text of each numpydoc section by title. The summary has the title ''."""
    summary, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", docstring, flags=re.MULTILINE)
    sections = {"": summary, **dict(zip(parts[::2], parts[1::2], strict=True))}
    return {title: text.strip("\n") for title, text in sections.items()}


def format_entries(text):
    """Format numpydoc's ``name : type`` entries and their indented descriptions as a list."""
    items = []
    for heading, description in re.findall(r"^(\S.*)((?:\n+ .*)*)", text, re.MULTILINE):
        name, _, type_name = heading.partition(" : ")
        item = f"- `{name}`" + (f" ({type_name})" if type_name else "")
        items.append(": ".join([item, " ".join(description.split())]).removesuffix(": "))
    return "\n".join(items)


def format_signature(name, function):
    """Format the signature without annotations, since the Parameters section has the types."""
    signature = inspect.signature(function)
    parameters = [x.replace(annotation=x.empty) for x in signature.parameters.values()]
    signature = signature.replace(parameters=parameters, return_annotation=signature.empty)
    text = re.sub(r"<function .*? at 0x\w+>", "...", f"{name}{signature}")
    return textwrap.fill(text, 96, subsequent_indent="    ")


def format_object(name):
    value = getattr(napari_deshadow, name)
    blocks = [f"## {name}"]
    if not inspect.isclass(value):
        blocks.append(f"```text\n{format_signature(name, value)}\n```")
    for title, text in split_sections(inspect.getdoc(value)).items():
        if title == "Examples":
            text = f"```pycon\n{text}\n```"
        elif title in ("Parameters", "Attributes", "Returns", "Raises"):
            text = format_entries(text)
        blocks += [f"**{title}**", text] if title else [text]
    return "\n\n".join(blocks) + "\n"


def generate_reference():
    names = sorted(napari_deshadow.__all__, key=lambda name: (name[0].isupper(), name))
    index = ", ".join(f"[`{name}`](#{name.lower()})" for name in names)
    return "\n".join([HEADER, textwrap.fill(index, 100) + "\n", *map(format_object, names)])


if __name__ == "__main__":
    OUTPUT_PATH.write_text(generate_reference(), "utf-8")
