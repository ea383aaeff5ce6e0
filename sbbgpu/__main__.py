from sbbgpu.cli import main

main(prog_name="sbbgpu")
