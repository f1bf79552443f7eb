"""Keys, entries, policies and the one engine that applies them."""
