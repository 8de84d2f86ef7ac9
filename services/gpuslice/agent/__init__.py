"""The agent finds a node's cards, publishes them, and hands each container its own."""
