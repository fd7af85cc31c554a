from msgspec import Struct


class Gateway(Struct, frozen=True):
    pass


class Notify(Struct, frozen=True):
    pass
