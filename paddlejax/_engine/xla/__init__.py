"""From a Graph to an executable: tracing, padding, rewrites for the device, and the cache on disk."""
