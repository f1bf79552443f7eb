"""The transport as a server on loopback."""
