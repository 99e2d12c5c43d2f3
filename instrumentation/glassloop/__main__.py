from glassloop.cli.main import main

main()
