from arctext.cli import main

main(prog_name="arctext")
