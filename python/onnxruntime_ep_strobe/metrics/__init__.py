"""Metrics for Prometheus, from the totals that a flight recorder keeps."""
