"""Utilization and advice."""
