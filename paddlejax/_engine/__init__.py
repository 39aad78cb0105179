"""Private: passes, host execution, compilation and caches. `runner.Runner` is the way in."""
