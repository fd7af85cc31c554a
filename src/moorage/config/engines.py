from msgspec import Struct

from moorage.config.kinds import CommandLine


class Engine(Struct, frozen=True):
    command: CommandLine
