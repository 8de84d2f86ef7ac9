"""A cluster on this machine: a real control plane and Redis, and simulated GPU nodes."""
