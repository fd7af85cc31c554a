from moorage.runtime.feature import Feature


class Notifier(Feature):
    pass
