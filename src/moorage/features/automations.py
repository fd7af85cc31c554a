from moorage.runtime.feature import Feature


class Automations(Feature):
    pass
