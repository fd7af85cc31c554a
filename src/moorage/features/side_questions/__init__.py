"""Side questions: the model answers from the conversation, and neither the turn nor the history changes."""
