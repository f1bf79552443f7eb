"""Caching under other clients: a transport for the SDKs, and a proxy."""
