"""Pictures on the host: files, resizing, degradations and scores."""
