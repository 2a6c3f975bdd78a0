"""The training job request, and the backends that run it."""
