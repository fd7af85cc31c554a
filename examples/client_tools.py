"""Gives the agent two of this program's functions, and asks a question that needs them.

Run it with the Python that Moorage is installed in: python examples/client_tools.py ["QUESTION"]
"""

import sys
from pathlib import Path
from typing import Literal

from moorage import protocol as p
from moorage.client import BlockingClient, MoorageError, local_environment

BERTHS: dict[int, str | None] = {1: "Kittiwake", 2: None, 3: "Fulmar"}


def list_berths(state: Literal["free", "taken", "any"] = "any") -> dict[int, str | None]:
    """The harbour's berths by number, each with the boat that has it."""
    return {number: boat for number, boat in BERTHS.items() if state in ("any", "taken" if boat else "free")}


def book_berth(number: int, boat: str) -> str:
    """Books a free berth for a boat."""
    if number not in list_berths("free"):
        raise ValueError(f"berth {number} is not free")
    BERTHS[number] = boat
    return f"{boat} has berth {number}."


def main(question: str) -> None:
    with BlockingClient() as client:
        session = client.call(p.SessionCreate(cwd=str(Path.cwd()), mode="auto", environment=local_environment()))
        client.offer(session.id, "harbour", list_berths, book_berth)
        client.call(p.TurnStart(session_id=session.id, text=question, limits=p.Limits(unattended=True)))
        turn = client.call(p.TurnQuery(session_id=session.id, wait=True))  # the functions run during this wait
    print(turn.error.message if turn.error else turn.answer)
    print(BERTHS)


if __name__ == "__main__":
    try:
        main(" ".join(sys.argv[1:]) or "Book a berth in the harbour for the Petrel.")
    except MoorageError as error:
        sys.exit(error.message)
