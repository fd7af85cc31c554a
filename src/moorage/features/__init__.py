"""One module or folder for each capability that plugs into the runtime."""
