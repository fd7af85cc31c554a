from moorage.frontends.cli.main import main

main()
