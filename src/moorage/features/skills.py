from moorage.runtime.feature import Feature


class Skills(Feature):
    pass
