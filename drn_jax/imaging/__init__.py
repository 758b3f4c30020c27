"""Pictures as arrays: their range, resizing, degradations and scores."""
