"""`gpuslice simulate`: the allocator's own placement code, run offline."""
