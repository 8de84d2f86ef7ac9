"""Cards, requests, assignments and bookings, and how to read them off Kubernetes objects."""
