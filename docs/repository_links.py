"""A MkDocs hook that makes links to files outside docs/ work in the site.

A page links to `../examples/editor.py` as a code host expects. The site holds only docs/, so each
file or folder that a page links to becomes a page under `repository/`, and the link leads there.
A link to something that does not exist is left as it is, for MkDocs to report.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
LINK_TARGET = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")
NOT_SEARCHED = "---\nsearch:\n  exclude: true\n---\n"


def on_files(files, config):
    pages = [(file, DOCS / file.src_uri) for file in files.documentation_pages()]
    for file, source in pages:  # grows, as a new page may link further
        folder = source if source.is_dir() else source.parent

        def redirect(link, file=file, folder=folder):
            target = (folder / link[0]).resolve()
            if not (target.exists() and target.is_relative_to(ROOT)):
                return link[0]
            uri = site_uri(target)
            if not target.is_relative_to(DOCS) and uri not in files.src_uris:
                page = File.generated(config, uri, content=as_markdown(target))
                files.append(page)
                pages.append((page, target))
            return posixpath.relpath(uri, posixpath.dirname(file.src_uri) or ".")

        if source.is_dir() or source.suffix == ".md":
            file.content_string = LINK_TARGET.sub(redirect, file.content_string)
    return files


def site_uri(path):
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return f"repository/{path.relative_to(ROOT).as_posix().removesuffix('.md')}.md"


def as_markdown(path):
    if path.suffix == ".md":
        return path.read_text(encoding="utf-8")
    heading = f"{NOT_SEARCHED}# `{path.relative_to(ROOT).as_posix()}`\n\n"
    if path.is_dir():
        names = sorted(each.name for each in path.glob("[!.]*") if each.name != "__pycache__")
        return heading + "".join(f"- [`{name}`]({name})\n" for name in names)
    language = path.suffix.removeprefix(".")
    return f"{heading}``````{language}\n{path.read_text(encoding='utf-8')}\n``````\n"
