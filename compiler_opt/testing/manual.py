"""Reads the manual, so that tests can run its recipes as they are written."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def scripts(text):
    return re.findall(r"```sh\n(.*?)```", text, re.S)


def recipes(text):
    """The first script under each third-level heading."""
    sections = (section.partition("\n") for section in text.split("\n### ")[1:])
    return {title: scripts(body)[0] for title, _, body in sections}
