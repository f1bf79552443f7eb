"""The `lmcache` command: it parses, calls the library and prints."""
