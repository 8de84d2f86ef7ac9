"""The webhook translates dialects, fills defaults, routes pods, and refuses bad requests."""
