"""The boundary around commands: what they may see and change, and their way to the network."""
