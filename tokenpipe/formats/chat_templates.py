"""The files of a folder's chat templates: one for the default, and one for each other name."""

import re
from pathlib import Path

from tokenpipe.core.files import read_lines

DEFAULT_FILE = "chat_template.jinja"
NAMED_FOLDER = "additional_chat_templates"

ChatTemplates = str | dict[str, str] | None


def check_chat_templates(templates: ChatTemplates) -> None:
    for name, template in templates.items() if isinstance(templates, dict) else ():
        if not (isinstance(name, str) and isinstance(template, str) and re.fullmatch(r"\w[\w .+-]*", name)):
            raise ValueError(f"chat_template maps names that a file can have to templates, unlike {name!r:.60}.")


def chat_template_paths(folder: Path) -> dict[str, str]:
    """Of those that the folder has, by name."""
    named = {path.stem: f"{NAMED_FOLDER}/{path.name}" for path in sorted((folder / NAMED_FOLDER).glob("*.jinja"))}
    return {name: path for name, path in ({"default": DEFAULT_FILE} | named).items() if (folder / path).is_file()}


def read_chat_templates(folder: Path) -> ChatTemplates:
    paths = chat_template_paths(folder)
    templates = {name: "".join(read_lines(folder / path, unpack=False)) for name, path in paths.items()}
    return templates["default"] if list(templates) == ["default"] else templates or None


def chat_template_files(templates: ChatTemplates) -> dict[str, str]:
    named = {"default": templates} if isinstance(templates, str) else templates or {}
    return {DEFAULT_FILE if name == "default" else f"{NAMED_FOLDER}/{name}.jinja": text for name, text in named.items()}
