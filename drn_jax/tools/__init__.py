"""Files in and files out: `upscale`, `degrade` and `convert`, and the names and stamps of their outputs."""
