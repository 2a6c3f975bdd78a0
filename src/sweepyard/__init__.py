"""Validated data, a sweep, sizing advice and a registered model, on a laptop or on AWS."""
