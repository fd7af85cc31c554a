from moorage.runtime.feature import Feature


class Memory(Feature):
    pass
