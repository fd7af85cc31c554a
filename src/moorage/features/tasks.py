from moorage.runtime.feature import Feature


class Tasks(Feature):
    pass
