"""Benchmark scores, tables and figures."""
