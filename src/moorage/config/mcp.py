from msgspec import Struct


class McpServer(Struct, frozen=True):
    pass
