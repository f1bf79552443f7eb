"""The neutral vocabulary. It knows no cache and no provider."""
