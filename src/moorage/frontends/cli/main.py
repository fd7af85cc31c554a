"""The entry point. Most of a short command's time goes on imports, so it makes them with the collector off."""

import gc


def main() -> None:
    gc.disable()  # until the command is loaded

    from moorage.frontends.cli.program import run_program

    run_program()
