"""Evaluation of programs on the CPU and on CUDA."""
