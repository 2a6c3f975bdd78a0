"""Read, validate, version and stage data."""
