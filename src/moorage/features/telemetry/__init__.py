"""OpenTelemetry: sends traces and metrics of turns, requests and calls to a collector, if one is configured."""
