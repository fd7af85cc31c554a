"""WebSearch: searches the web through the model's provider, or through a search service of the user's."""
