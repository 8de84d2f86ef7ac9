"""`gpuslice selftest`: a small pod on each node shows whether it gets exactly its card."""
