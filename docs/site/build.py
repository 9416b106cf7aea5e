"""Builds the site in the folder that the argument names.

The pages are written to be read in the repository. Sphinx gets a copy of them, with the README as its
front page, the references, and a page for each source file that they link to.
"""

import posixpath
import re
import shutil
import sys
import tempfile
from pathlib import Path

from reference import REFERENCES, ROOT, fenced
from sphinx.cmd.build import build_main

LINK = re.compile(r"(```.*?```|`[^`\n]*`)|\]\((?!https?:|#)([^)#]+)", re.DOTALL)
LANGUAGES = {".c": "c", ".h": "c", ".jl": "julia", ".py": "python", ".ricci": "ricci"}


def menu(readme: str) -> str:
    """It follows the tables of the README, each under the title of its first column."""
    tables = re.split(r"^\| (?=\w)", readme, flags=re.MULTILINE)[1:]
    groups = {
        table.split(" |")[0]: re.findall(r"^\| \[(.*?)\]\(docs/(\S+)\.md\)", table, re.MULTILINE)
        for table in tables
    }
    groups["reference"] = [(title, f"reference/{page}") for page, (title, _) in REFERENCES.items()]
    return "".join(
        fenced(
            f":hidden:\n:caption: {name}\n\n" + "\n".join(f"{title} <{page}>" for title, page in pages),
            "{toctree}",
        )
        for name, pages in groups.items()
        if pages
    )


def relinked(page: Path, sources: set[str]) -> str:
    """A link out of docs/ leads to a page that shows that file, which joins `sources`."""

    def replace(match: re.Match[str]) -> str:
        if match[1]:
            return match[1]
        target = posixpath.normpath(page.parent.relative_to(ROOT) / match[2])
        if target.startswith("docs/"):
            return f"]({target.removeprefix('docs/')}"
        if target == "README.md":
            return "](index.md"
        sources.add(target)
        return f"](source/{target}.md"

    return LINK.sub(replace, page.read_text())


def all_pages() -> dict[str, str]:
    readme, sources = ROOT / "README.md", set[str]()
    pages = {path.stem: relinked(path, sources) for path in ROOT.glob("docs/*.md")}
    pages["index"] = f"{relinked(readme, sources)}\n{menu(readme.read_text())}"
    pages |= {f"reference/{page}": f"# {title}\n\n{write()}" for page, (title, write) in REFERENCES.items()}
    for name in sources:
        code = fenced((ROOT / name).read_text(), LANGUAGES.get(Path(name).suffix, "text"))
        pages[f"source/{name}"] = f"---\norphan: true\nnosearch: true\n---\n# `{name}`\n\n{code}"
    return pages


def build(site: str) -> int:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(shutil.copytree(ROOT / "docs", Path(folder, "pages")))
        for name, text in all_pages().items():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            (copy / f"{name}.md").write_text(text)
        settings = ["--conf-dir", str(copy / "site"), "--doctree-dir", f"{folder}/trees"]
        return int(build_main([str(copy), site, *settings, "--quiet", "--fail-on-warning"]))


if __name__ == "__main__":
    sys.exit(build(sys.argv[1]))
