"""gpuslice: pods share GPUs by memory and compute. Use it through the `gpuslice` command."""
