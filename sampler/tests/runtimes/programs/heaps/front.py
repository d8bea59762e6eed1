"""A module that is begun before the one that it imports from."""

from shop import STORE, Registry

ITEMS = Registry.items


class Page:
    store = STORE
