from monna_sweeps.cli import main

main()
