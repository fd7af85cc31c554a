from moorage.runtime.feature import Feature


class Jobs(Feature):
    pass
