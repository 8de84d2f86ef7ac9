from gpuslice.cli import main

main(prog_name="gpuslice")
