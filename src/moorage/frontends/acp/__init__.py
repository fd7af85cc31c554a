"""`moorage acp`: the host's sessions, as an agent for an editor. It calls no model and runs no tool."""
