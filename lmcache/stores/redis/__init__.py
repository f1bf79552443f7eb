"""A Redis or Valkey server or cluster."""
