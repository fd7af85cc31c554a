from moorage.runtime.feature import Feature


class Leases(Feature):
    pass
