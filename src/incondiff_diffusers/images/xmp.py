"""An XMP packet as a tree. A structure's fields may be attributes or elements, and may sit in an `rdf:Description`."""

from collections.abc import Iterator
from typing import Any
from xml.dom import minidom

RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_LISTS = "Bag", "Seq", "Alt"


def parse(packet: bytes | str) -> Any:
    return minidom.parseString((packet.encode() if isinstance(packet, str) else packet).strip(b"\0 \r\n"))


def serialised(document: Any) -> bytes:
    return document.toxml().removeprefix('<?xml version="1.0" ?>').encode()


def nodes_in(root: Any) -> Iterator[Any]:
    """Every element from `root` down, each followed by its attributes but for those that declare a namespace."""
    for element in [root] * (root.nodeType == root.ELEMENT_NODE) + root.getElementsByTagName("*"):
        yield element
        yield from (own for own in list(element.attributes.values()) if own.prefix != "xmlns")


def children_of(element: Any) -> list[Any]:
    return [child for child in element.childNodes if child.nodeType == child.ELEMENT_NODE]


def properties_of(document: Any) -> Iterator[Any]:
    """The nodes that describe the picture itself. Those deeper down may describe the files that it was made from."""
    for root in document.getElementsByTagNameNS(RDF, "RDF"):
        for description in children_of(root):
            yield from description.attributes.values()
            yield from children_of(description)


def items_of(node: Any) -> list[Any]:
    """The `rdf:li` elements of a property that is a list."""
    containers = [child for child in children_of(node) if child.namespaceURI == RDF and child.localName in _LISTS]
    return [item for container in containers for item in children_of(container)]


def fields_of(structure: Any) -> dict[str, Any]:
    """The nodes of an element's own fields, by their names without a prefix."""
    fields: dict[str, Any] = {}
    for node in (*structure.attributes.values(), *children_of(structure)):
        fields |= fields_of(node) if node.localName == "Description" and node.namespaceURI == RDF else {}
        fields[node.localName] = node
    return fields


def text_of(node: Any) -> str:
    """The value of an attribute, or the text directly in an element."""
    return "".join(child.nodeValue or "" for child in node.childNodes).strip()


def set_text(node: Any, text: str) -> None:
    if node.nodeType == node.ATTRIBUTE_NODE:
        node.value = text
    else:
        node.childNodes.clear()
        node.appendChild(node.ownerDocument.createTextNode(text))


def remove(node: Any) -> None:
    if node.nodeType == node.ATTRIBUTE_NODE:
        node.ownerElement.removeAttribute(node.name)
    elif node.parentNode is not None:
        node.parentNode.removeChild(node)
