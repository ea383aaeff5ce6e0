from sbbgpu.cli import run

run()
