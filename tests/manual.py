"""The code blocks of the manual.

Every fence names its language. The blocks of one page and language are one program, and a block that readers
need not see stands inside a comment. The line above a fence may set its block apart:

- `<!-- run by FILE -->`: that file fills in the placeholders and runs it, in a script by scripts/from-manual.
- `<!-- needs a GPU -->` or `<!-- needs RICCI_DATA -->`: this block of shell runs alone, or is skipped.
- `<!-- needs the package Name -->`: this block of Julia is part of the program where that is installed.
"""

import re
import runpy
import shutil
import subprocess
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))]
LANGUAGES = ("python", "julia", "sh", "c", "cmake", "ricci", "text")
FENCE = re.compile(r"^(?: *<!-- (.*) -->\n)?( *)```(.*)\n((?:.*\n)*?)\2```$", re.MULTILINE)


@dataclass
class Block:
    language: str
    code: str
    note: str

    @property
    def package(self):
        return self.note.partition("needs the package ")[2]


def blocks(page, language=None):
    found = FENCE.findall((ROOT / page).read_text())
    return [
        Block(name, textwrap.dedent(code), note) for note, _, name, code in found if language in (None, name)
    ]


def pages_with(*languages):
    return [page for page in PAGES if any(block.language in languages for block in blocks(page))]


def program(page, language, packages=()):
    chosen = (block for block in blocks(page, language) if not block.note or block.package in packages)
    return "\n".join(block.code for block in chosen)


def marked(note):
    return [block.code for page in PAGES for block in blocks(page) if block.note == note]


def furnish(folder):
    for name in ("bench", "docs", "examples", "formulas"):
        shutil.copytree(ROOT / name, folder / name)


def example(name):
    """The names that a script of examples/ defines."""
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


def succeed(*command, **arguments):
    """The standard output of a command that has to end well."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
