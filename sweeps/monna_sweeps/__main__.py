from monna_sweeps.commands import main

main()
