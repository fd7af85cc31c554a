from msgspec import Struct


class Hooks(Struct, frozen=True):
    pass
