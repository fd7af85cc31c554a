"""Skills: instructions in files, which the model loads or the user invokes with `/name`."""
