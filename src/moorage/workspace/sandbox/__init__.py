"""The sandbox around commands: what they may see and change, and how they reach the network."""
