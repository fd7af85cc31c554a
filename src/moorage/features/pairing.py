from moorage.runtime.feature import Feature


class Pairing(Feature):
    pass
