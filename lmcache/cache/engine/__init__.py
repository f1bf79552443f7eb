"""The one path of a call, from its question to the event that ends it."""
