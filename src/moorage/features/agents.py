from moorage.runtime.feature import Feature


class Agents(Feature):
    pass
