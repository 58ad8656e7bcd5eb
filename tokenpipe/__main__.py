from tokenpipe.cli import main

main(prog_name="tokenpipe")
