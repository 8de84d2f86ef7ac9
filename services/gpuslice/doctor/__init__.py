"""`gpuslice doctor`: what is wrong with a cluster or an installation, and how to mend it."""
