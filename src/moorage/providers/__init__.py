"""The clients for model servers: wire formats, HTTP transport, retries and prices."""
