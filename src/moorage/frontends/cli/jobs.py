"""`moorage jobs`."""

from argparse import Namespace

from moorage import protocol as p
from moorage.client import BlockingClient
from moorage.core.errors import MoorageError
from moorage.core.screen import plain_text, screen_text
from moorage.core.text import one_line
from moorage.frontends.common.arguments import Parser
from moorage.frontends.common.inputs import absolute, connect, read_stdin
from moorage.frontends.common.output import note, print_json, print_table, say


def declare(parser: Parser) -> None:
    parser.json().set_defaults(handler=list_jobs, session=None)
    listing = parser.command("list", list_jobs, "List the running jobs, or all those of one session").json()
    listing.add_argument("session", metavar="SESSION", nargs="?", help="a session's id or its start")
    showing = parser.command("show", show, "Print a job's latest output, or its screen").json()
    typing = parser.command("send", send, "Type a line into a job")
    stopping = parser.command("stop", stop, "End a job with all its processes")
    for command in (showing, typing, stopping):
        command.add_argument("job", metavar="JOB", help="a job's id or its start")
        command.add_argument("--session", metavar="SESSION", help="its session, if it has ended in another folder")
    typing.add_argument("text", metavar="TEXT", help="the line; a - sends stdin exactly as it is")


def list_jobs(args: Namespace) -> None:
    with connect() as client:
        jobs = client.call(p.JobList(session_id=args.session)).jobs
    if args.json:
        print_json(jobs)
    elif not jobs:
        say("That session has no jobs." if args.session else "No job is running.")
    else:
        rows = [(j.id, j.session_id, _status(j), "yes" if j.is_pty else "", one_line(j.command, 80)) for j in jobs]
        print_table(("ID", "SESSION", "STATUS", "PTY", "COMMAND"), rows)


def show(args: Namespace) -> None:
    with connect() as client:
        job = _find(client, args)
        output = client.call(p.JobQuery(session_id=job.session_id, job_id=job.id))
    if args.json:
        return print_json(output)
    if job.is_pty:
        say(screen_text(b"", output.data, (output.columns, output.rows)))
    elif text := plain_text(output.data.decode(errors="replace")).rstrip("\n") or output.job.output:
        say(text)
    return note(f"The job {output.job.status_text}.")


def send(args: Namespace) -> None:
    with connect() as client:
        job = _find(client, args)
        text = read_stdin() if args.text == "-" else args.text + ("\r" if job.is_pty else "\n")
        client.call(p.JobWrite(session_id=job.session_id, job_id=job.id, input=text))


def stop(args: Namespace) -> None:
    with connect() as client:
        job = _find(client, args)
        client.call(p.JobStop(session_id=job.session_id, job_id=job.id))
    say("Stopped." if job.status == "running" else "It had ended already.")


def _find(client: BlockingClient, args: Namespace) -> p.ListedJob:
    """Among the running jobs, and then among those of this folder's latest session."""

    def matching(session_id: str | None) -> list[p.ListedJob]:
        return [
            job for job in client.call(p.JobList(session_id=session_id)).jobs if job.id.startswith(args.job.lower())
        ]

    found = matching(args.session) if args.job else []
    if args.job and not (found or args.session):
        found = [
            job for s in client.call(p.SessionList(cwd=absolute(None), limit=1)).sessions for job in matching(s.id)
        ]
    if len(found) > 1:
        raise MoorageError("ambiguous", f"{args.job} could be {', '.join(job.id for job in found)}. Give more of it.")
    if not found:
        raise MoorageError("not_found", f"There is no job {args.job}. See `moorage jobs`, or give --session.")
    return found[0]


def _status(job: p.ListedJob) -> str:
    return f"exited {job.exit_status}" if job.status == "exited" else job.status
