"""The envelope of list replies."""

from msgspec import Struct


class Page[Item](Struct):
    """One page of a list. `next` is the cursor of the next page, or None. The SDK's list methods follow it."""

    items: list[Item]
    next: str | None
