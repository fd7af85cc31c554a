"""Amazon Bedrock and Google Vertex AI as providers, each with its cloud's own credentials."""
