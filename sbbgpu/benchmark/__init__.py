"""The benchmark behind `sbbgpu bench`."""
