"""Looking inside a store, and changing what it holds."""
