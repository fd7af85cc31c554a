from moorage.runtime.feature import Feature


class Hooks(Feature):
    pass
