from qenvs_gen.cli import main

main(prog_name="qenvs-gen")
