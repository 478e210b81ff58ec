"""Taking people's names out of a photo's keywords, and nothing else with them."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from typing import Any
from xml.parsers.expat import ExpatError

from .exif import with_keywords_edited
from .xmp import RDF, children_of, fields_of, items_of, nodes_in, parse, remove, serialised, set_text, text_of

_KEYWORDS = re.compile(r"PersonInImage|subject$|Keyword|TagsList|categories|People|CatalogSets", re.IGNORECASE)
"""The properties in which photo managers repeat the name of a face."""
_IN_LIST = ",;"
_IN_PATH = r"|/\\"


def without_names(info: dict[str, Any], gone: Collection[str], staying: Collection[str]) -> dict[str, Any]:
    """A photo's `info` without the names that are `gone`. One that is `staying` is left whole, even with a comma."""
    edit = partial(_edited, gone=gone, staying=staying)
    info = info | {"xmp": _xmp_edited(info["xmp"], edit)}
    if iptc := info.get("iptc"):
        info["iptc"] = iptc.with_keywords_edited(edit)
    if exif := info.get("exif"):
        info["exif"] = with_keywords_edited(exif, edit)
    if text := info.get("text"):
        info["text"] = {key: edit(value) if _KEYWORDS.search(key) else value for key, value in text.items()}
    return info


def _edited(text: str, gone: Collection[str], staying: Collection[str]) -> str:
    """What is left of a keyword, a list such as `Ada, beach`, a path such as `People|Ada`, or ACDSee's tree."""
    if text.startswith("<"):
        with suppress(ExpatError):
            return _tree_without(text, gone)
    if not any(name in text for name in gone):
        return text
    names = [*gone, *staying]
    entries = []
    for separator, entry in _split(text, _IN_LIST, names):
        steps = _split(entry, _IN_PATH, names)
        if steps[-1][1].strip() not in gone:  # A path that ends in the name says nothing else.
            entries.append((separator, _joined([step for step in steps if step[1].strip() not in gone])))
    return _joined(entries)


def _split(text: str, separators: str, names: Collection[str]) -> list[tuple[str, str]]:
    """Each part of the text, after the separator that precedes it. A separator within one of the `names` is none."""
    parts = [("", "")]
    whole = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    for piece in re.finditer(rf"\s*(?<!\w)(?:{whole})(?!\w)|([{separators}])|.", text, re.DOTALL):
        if piece[1]:
            parts.append((piece[1], ""))
        else:
            parts[-1] = parts[-1][0], parts[-1][1] + piece[0]
    return parts


def _joined(parts: list[tuple[str, str]]) -> str:
    if not parts:
        return ""
    separator, first = parts[0]
    return (first.lstrip() if separator else first) + "".join(map("".join, parts[1:]))


def _tree_without(text: str, gone: Collection[str]) -> str:
    """ACDSee's categories are XML within the text. Those under a name move up to take its place."""
    document = parse(text)
    categories = [node for node in document.documentElement.getElementsByTagName("*") if text_of(node) in gone]
    for category in categories:
        _replace(category, children_of(category))
    return serialised(document).decode() if categories else text


def _xmp_edited(packet: bytes, edit: Callable[[str], str]) -> bytes:
    document = parse(packet)
    for node in [node for node in nodes_in(document) if text_of(node)]:
        lineage = list(_lineage(node))
        if not any(_KEYWORDS.search(ancestor.localName) for ancestor in lineage):
            continue
        if text := edit(text_of(node)):
            if text != text_of(node):
                set_text(node, text)
        elif entry := next(filter(_is_list_entry, lineage), None):
            narrower = fields_of(entry).get("Children")  # MWG's keywords are a tree.
            _replace(entry, items_of(narrower) if narrower else [])
        else:
            remove(node)
    return serialised(document)


def _lineage(node: Any) -> Iterator[Any]:
    """A node and the elements around it, from the inside out."""
    while node.nodeType != node.DOCUMENT_NODE:
        yield node
        node = node.ownerElement if node.nodeType == node.ATTRIBUTE_NODE else node.parentNode
        if node is None:  # It has gone with an earlier name.
            return


def _is_list_entry(node: Any) -> bool:
    """Whether it is an item of a list, other than one language's version of a text."""
    is_item = (node.namespaceURI, node.localName) == (RDF, "li")
    return is_item and node.parentNode is not None and node.parentNode.localName != "Alt"


def _replace(element: Any, heirs: list[Any]) -> None:
    for heir in heirs:
        element.parentNode.insertBefore(heir, element)
    remove(element)
