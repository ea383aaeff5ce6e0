"""CUDA C++ sources, installed as `sbbgpu.kernels`."""
