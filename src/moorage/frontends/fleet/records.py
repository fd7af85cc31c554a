"""The records that the parts of a fleet exchange.

Those up to `LedgerEntry` pass through Temporal, so they hold only numbers and generated names. Prompts, repository
addresses and anything that an agent wrote are in the others, which pass through the store.
"""

from typing import Literal

from msgspec import field

from moorage.core.values import Failure, Mode, Value
from moorage.frontends.fleet.jobs import JobSpec

Status = Literal["completed", "failed", "cancelled"]
StopReason = Literal["cancelled", "max_cost"]


class Batch(Value, frozen=True, kw_only=True):
    """A batch's jobs are numbered from 0, and are stored in pages of `pageSize`.

    `jobsBefore` and `costBefore` describe the results that its folder already held, which count toward `maxCost`.
    """

    id: str
    queue: str
    store: str
    jobs: int
    page_size: int
    parallel: int
    lease_seconds: float
    started_at: float
    max_cost: float | None = None
    cost_before: float = 0
    jobs_before: int = 0

    @property
    def pages(self) -> int:
        return -(-self.jobs // self.page_size)

    def jobs_of(self, page: int) -> range:
        return range(page * self.page_size, min((page + 1) * self.page_size, self.jobs))

    def page_id(self, page: int) -> str:
        return f"{self.id}/{page}"


class JobRef(Value, frozen=True, kw_only=True):
    batch: Batch
    number: int


class Trail(Value, frozen=True, kw_only=True):
    """The state from which a job's next attempt resumes. Only the current attempt's heartbeats can update it.

    `checkpoint` is a name in the store, whose patch applies to `commit`. `cost` is the job's total cost. Of that,
    earlier batches paid `earlierCost`, and `lostCost` paid for steps that no checkpoint kept.
    """

    checkpoint: str | None = None
    commit: str | None = None
    is_final: bool = False
    cost: float = 0
    earlier_cost: float = 0
    lost_cost: float = 0

    @property
    def cost_in_batch(self) -> float:
        return self.cost - self.earlier_cost


class JobOutcome(Value, frozen=True, kw_only=True):
    """How a job ended. `cost` is what this batch paid for it. If `result` is null, every attempt was lost."""

    number: int
    status: Status
    cost: float = 0
    check_passed: bool | None = None
    result: str | None = None
    trail: Trail | None = None


class PageReport(Value, frozen=True, kw_only=True):
    """What a page sends to its batch. `left` counts the page's jobs that have not ended."""

    page: int
    outcomes: list[JobOutcome]
    left: int


class Spending(Value, frozen=True, kw_only=True):
    """The total that this batch has paid for a running job."""

    number: int
    cost: float


class Progress(Value, frozen=True, kw_only=True):
    """Counts the outcomes in the ledger, which has `entries` files."""

    batch: Batch
    completed: int = 0
    failed: int = 0
    cancelled: int = 0
    failed_checks: int = 0
    cost: float = 0
    entries: int = 0
    open_pages: list[int] = field(default_factory=list)
    stop_reason: StopReason | None = None

    @property
    def ended(self) -> int:
        return self.completed + self.failed + self.cancelled


class LedgerEntry(Value, frozen=True, kw_only=True):
    """One file of a batch's ledger. A result counts only once the ledger names it."""

    batch: Batch
    number: int
    outcomes: list[JobOutcome]


class PlannedJob(Value, frozen=True, kw_only=True):
    """A job, and the point at which an earlier batch left it."""

    job: JobSpec
    trail: Trail = Trail()


class JobUsage(Value, frozen=True, kw_only=True):
    """`cost` sums the known costs in US dollars, and `unpriced` counts the answered requests that it leaves out."""

    requests: int = 0
    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    cost: float = 0
    unpriced: int = 0


class CheckResult(Value, frozen=True, kw_only=True):
    """`exitCode` is null if the command could not run, or did not finish."""

    command: str
    passed: bool
    exit_code: int | None
    output: str


class JobResult(Value, frozen=True, kw_only=True):
    """The content of the file `ID.json`."""

    id: str
    status: Status
    error: Failure | None = None
    answer: str = ""
    check: CheckResult | None = None
    usage: JobUsage = JobUsage()
    steps: int = 0
    commit: str | None = None
    model: str | None = None
    mode: Mode | None = None
    worker: str | None = None
    attempts: int = 0
    batch: str
    digest: str
    checkpoint: str | None = None

    @property
    def is_untried(self) -> bool:
        """Whether it failed before the model's first reply, which means that its repository or worker failed."""
        return self.status == "failed" and not self.steps

    @property
    def can_resume(self) -> bool:
        """Whether it was stopped, or its last attempt failed before opening its session and so has no `model`."""
        return self.checkpoint is not None and (self.status == "cancelled" or self.model is None)

    @property
    def is_good(self) -> bool:
        return self.status == "completed" and (self.check is None or self.check.passed)
