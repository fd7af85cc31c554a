"""`moorage jobs`."""

from moorage import protocol as p
from moorage.client import BlockingClient
from moorage.core.ids import only_match
from moorage.core.screen import plain_text, screen_text
from moorage.core.text import one_line
from moorage.frontends.common.commands import Args, CliCommand, JsonArgs, option, positional
from moorage.frontends.common.inputs import absolute, call_host, connect, read_stdin
from moorage.frontends.common.output import note, print_json, say

jobs = CliCommand("List, watch and stop a session's background commands", default="list")


class JobArgs(Args):
    job = positional("JOB", "a job's id, or a prefix of it")
    session = option("SESSION", "its session, if it has ended in another folder")


class JobListArgs(JsonArgs):
    session = positional("SESSION", "a session's id, or a prefix of it").optional()


@jobs.command("list", "moorage jobs list 3f2a")
def list_jobs(args: JobListArgs) -> None:
    """List the running background commands, or all those of one session."""
    found = call_host(p.JobList(session_id=args.session)).jobs
    rows = [(j.id, j.session_id, _status(j), "yes" if j.is_pty else "", one_line(j.command, 80)) for j in found]
    empty = "That session has no jobs." if args.session else "No job is running."
    args.report_table(found, ("ID", "SESSION", "STATUS", "PTY", "COMMAND"), rows, empty)


class ShowArgs(JobArgs, JsonArgs):
    pass


@jobs.command("show", "moorage jobs show c47e")
def show(args: ShowArgs) -> None:
    """Print a background command's latest output, or its screen."""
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


class JobSendArgs(JobArgs):
    text = positional("TEXT", "the line; a - sends stdin exactly as it is")


@jobs.command("send", 'moorage jobs send c47e "print(total)"')
def send(args: JobSendArgs) -> None:
    """Type a line into a background command."""
    with connect() as client:
        job = _find(client, args)
        text = read_stdin() if args.text == "-" else args.text + ("\r" if job.is_pty else "\n")
        client.call(p.JobWrite(session_id=job.session_id, job_id=job.id, input=text))


@jobs.command("stop", "moorage jobs stop c47e")
def stop(args: JobArgs) -> None:
    """Stop a background command and all its processes."""
    with connect() as client:
        job = _find(client, args)
        client.call(p.JobStop(session_id=job.session_id, job_id=job.id))
    say("Stopped." if job.status == "running" else "It had ended already.")


def _find(client: BlockingClient, args: JobArgs) -> p.ListedJob:
    """Looks among the running jobs, and then among those of this folder's latest session."""

    def matching(session_id: str | None) -> list[p.ListedJob]:
        return [
            job for job in client.call(p.JobList(session_id=session_id)).jobs if job.id.startswith(args.job.lower())
        ]

    found = matching(args.session)
    if not (found or args.session):
        found = [
            job for s in client.call(p.SessionList(cwd=absolute(None), limit=1)).sessions for job in matching(s.id)
        ]
    missing = f"There is no job {args.job}. See `moorage jobs`, or give --session."
    return only_match(args.job, {job.id: job for job in found}, missing)


def _status(job: p.ListedJob) -> str:
    return f"exited {job.exit_status}" if job.status == "exited" else job.status
