from moorage.frontends.cli.arguments import Parser


def declare(parser: Parser) -> None:
    pass
