"""A run's record, and who may write it."""
