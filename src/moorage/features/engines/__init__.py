from moorage.runtime.feature import Feature


class Engines(Feature):
    pass
