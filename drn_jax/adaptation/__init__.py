"""Adaptation to low-resolution pictures that have no high-resolution version."""
