from trimlab.cli.main import main

main()
