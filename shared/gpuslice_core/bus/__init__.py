"""The connection to Redis, and the streams between services."""
