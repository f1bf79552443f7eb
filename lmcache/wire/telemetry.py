"""Uploads that a framework makes on its own. A run loses nothing when one is refused."""

_TRACES = "/traces/ingest"  # The OpenAI Agents SDK's.


def is_telemetry(request: str) -> bool:
    """`request` is any text that ends in a request's path."""
    return request.endswith(_TRACES)
