"""`python -m moorage`."""

from moorage.frontends.cli.main import main

main()
