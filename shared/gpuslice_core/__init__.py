"""What the services share. Internal: the public surface is listed in docs/reference.md."""
