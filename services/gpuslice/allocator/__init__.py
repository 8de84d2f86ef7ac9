"""The allocator picks a node and cards for each waiting pod, and reserves them."""
