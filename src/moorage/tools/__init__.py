"""The tools that the model can call, and the wrapper that every call goes through."""
