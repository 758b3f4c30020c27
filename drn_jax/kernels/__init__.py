"""Speed tricks. Each computes what the plain model defines, and is tested against it."""
