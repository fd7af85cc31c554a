from moorage.runtime.feature import Feature


class Instructions(Feature):
    pass
