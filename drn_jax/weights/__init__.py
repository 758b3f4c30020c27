"""Weights in and out: our file, the official files and exports."""
