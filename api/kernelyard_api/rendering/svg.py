"""Sanitizes an SVG: removes scripts, attribute animations and references to other documents."""

import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

_SVG_NAMESPACE, _XLINK_NAMESPACE, _XML_NAMESPACE = (
    "http://www.w3.org/2000/svg",
    "http://www.w3.org/1999/xlink",
    "http://www.w3.org/XML/1998/namespace",
)
_SHAPE_ELEMENTS = (
    "svg g defs symbol use switch path rect circle ellipse line polyline polygon image text tspan textPath"
)
_PAINT_ELEMENTS = "clipPath mask marker pattern linearGradient radialGradient stop"
_FILTER_ELEMENTS = (
    "filter feBlend feColorMatrix feComposite feDropShadow feFlood feGaussianBlur feMerge feMergeNode feOffset"
)
ALLOWED_ELEMENTS = {"a", "title", "desc", "style", *f"{_SHAPE_ELEMENTS} {_PAINT_ELEMENTS} {_FILTER_ELEMENTS}".split()}

INLINE_IMAGE_URL = re.compile(r"\s*data:image/(png|jpeg|gif|webp);base64,")
# CSS that can fetch a URL. It includes any backslash, because an escape sequence could disguise the other forms.
_FETCHING_CSS = re.compile(r"""\\|@import|(image|image-set|src)\(|url\((?!\s*['"]?#)""", re.IGNORECASE)
_SAFE_ATTRIBUTE_NAME = re.compile(r"(?!on|src|href|ping)[a-z][-a-z0-9]*", re.IGNORECASE)


def sanitize_svg(source: str) -> str:
    if "<!ENTITY" in source:
        raise ValueError("the SVG declares entities")
    try:
        root = ElementTree.fromstring(source.strip())
        if _get_local_name(root) != "svg":
            raise ValueError("its root element is not svg")
        _sanitize_element(root)
        root.attrib |= {"xmlns": _SVG_NAMESPACE}
        return ElementTree.tostring(root, "unicode")
    except ElementTree.ParseError as error:
        raise ValueError(f"the SVG is not well-formed ({error})") from None


def _get_local_name(element: Element) -> str:
    return element.tag.removeprefix(f"{{{_SVG_NAMESPACE}}}")


def _sanitize_element(element: Element) -> None:
    element.tag = _get_local_name(element)
    attributes, element.attrib = element.attrib, {}
    for name, value in attributes.items():
        if name in ("href", f"{{{_XLINK_NAMESPACE}}}href"):
            if value.startswith("#") or (element.tag == "image" and INLINE_IMAGE_URL.match(value)):
                element.set("href", value)
        elif (
            _SAFE_ATTRIBUTE_NAME.fullmatch(name) or name == f"{{{_XML_NAMESPACE}}}space"
        ) and not _FETCHING_CSS.search(value):
            element.set(name, value)
    # If the SVG is embedded in an HTML page, the children of these elements are parsed as HTML or CSS.
    is_text_only = element.tag in ("style", "title", "desc")
    element[:] = [] if is_text_only else [child for child in element if _get_local_name(child) in ALLOWED_ELEMENTS]
    if element.tag == "style" and _FETCHING_CSS.search(element.text or ""):
        element.text = None
    for child in element:
        _sanitize_element(child)
