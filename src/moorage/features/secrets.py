from moorage.runtime.feature import Feature


class Secrets(Feature):
    pass
