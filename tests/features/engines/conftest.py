from tests.frontends.acp.conftest import editor, kept

__all__ = ["editor", "kept"]
