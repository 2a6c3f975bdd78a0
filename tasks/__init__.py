"""Prefect tasks and artifacts."""
