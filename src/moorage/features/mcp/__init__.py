from moorage.runtime.feature import Feature


class Mcp(Feature):
    pass
