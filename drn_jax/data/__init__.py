"""From named sources, through the decoded cache, to batches."""
