"""Playing batches of episodes, on the CPU and on CUDA."""
