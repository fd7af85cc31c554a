import msgspec

from moorage.frontends.fleet.disk import write_atomically
from moorage.frontends.fleet.machine import AttemptRecord, Machine
from moorage.frontends.fleet.records import Batch, JobRef


def test_a_worker_takes_up_only_the_claims_of_its_own_queue(tmp_path):
    machine, claims = Machine(None, None, tmp_path, "full", None), {}
    for queue in ("trusted", "sandboxed"):
        batch = Batch(id=queue, queue=queue, store="", jobs=1, page_size=1, parallel=1, lease_seconds=30, started_at=0)
        claims[queue] = AttemptRecord(token=b"t", attempt=1, order=JobRef(batch=batch, number=0), trail=None)
        write_atomically(machine.folder_of(claims[queue].order) / "claim", msgspec.json.encode(claims[queue]))
    assert list(machine.abandoned_claims("trusted")) == [claims["trusted"]]
