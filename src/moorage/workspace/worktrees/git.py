from moorage.workspace.git import Git

__all__ = ["Git"]
