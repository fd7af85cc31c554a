from msgspec import Struct


class Personalisation(Struct, frozen=True):
    pass


class Instructions(Struct, frozen=True):
    pass


class Skills(Struct, frozen=True):
    pass


class Memory(Struct, frozen=True):
    pass
