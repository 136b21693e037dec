"""Images in the formats and sizes that language model APIs accept."""

import re
from typing import Self

MAX_IMAGE_BYTES = 5_000_000
# Patterns for the first bytes of a file, by media type in order of preference.
IMAGE_SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}


class Image(bytes):
    """The content of an image file: a subclass of `bytes` with a `media_type`."""

    media_type: str

    def __new__(cls, data: bytes, media_type: str = "image/png") -> Self:
        image = super().__new__(cls, data)
        image.media_type = media_type
        return image


def detect_image(content: bytes) -> Image | None:
    """Takes the media type from the file signature, because model APIs reject a request with a mislabelled image."""
    for media_type, signature in IMAGE_SIGNATURES.items():
        if re.match(signature, content, re.DOTALL):
            return Image(content, media_type)
    return None
