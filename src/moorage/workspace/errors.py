class Problem(Exception):
    """Something about a file or an argument that the model can put right. The message says how."""
