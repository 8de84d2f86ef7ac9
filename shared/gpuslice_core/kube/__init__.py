"""All that knows the API server. Nothing outside this package sees a status code."""
