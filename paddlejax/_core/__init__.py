"""Private: dtypes, errors, settings and the Graph. Imports nothing else of ours."""
