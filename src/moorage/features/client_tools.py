from moorage.runtime.feature import Feature


class ClientTools(Feature):
    pass
