"""What any program needs. It knows nothing of models or caches."""
