import msgspec

from moorage.frontends.fleet.disk import write_whole
from moorage.frontends.fleet.machine import Claim, Machine
from moorage.frontends.fleet.records import Batch, Order


def test_a_worker_takes_up_only_the_claims_of_its_own_queue(tmp_path):
    machine, claims = Machine(None, None, tmp_path, "full", None), {}
    for queue in ("trusted", "sandboxed"):
        batch = Batch(id=queue, queue=queue, store="", jobs=1, page_size=1, parallel=1, lease_seconds=30, started_at=0)
        claims[queue] = Claim(token=b"t", attempt=1, order=Order(batch=batch, number=0), trail=None)
        write_whole(machine.folder_of(claims[queue].order) / "claim", msgspec.json.encode(claims[queue]))
    assert list(machine.abandoned_claims("trusted")) == [claims["trusted"]]
