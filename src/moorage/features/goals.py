from moorage.runtime.feature import Feature


class Goals(Feature):
    pass
