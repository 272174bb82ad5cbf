"""Metrics and reports, as the shadow removal literature computes them."""
