from moorage.runtime.feature import Feature


class Links(Feature):
    pass
