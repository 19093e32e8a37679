import uuid

import pytest

from beamhelm.core.errors import RefusedError
from beamhelm.core.snapshot import ChannelInfo
from beamhelm.daemon.claim import Claim


@pytest.fixture
def take():
    """Claims one PV, each time for another loop. No server is contacted."""
    name, claims = f"TEST:{uuid.uuid4().hex}", []

    def take(server, form="{}"):
        claims.append(Claim())
        channel = form.format(name)
        claims[-1].take([channel], {channel: ChannelInfo(server=server)})

    yield take
    for claim in claims:
        claim.release()


@pytest.mark.parametrize(
    ("one", "other", "form"),
    [
        ("192.0.2.1:5064", "198.51.100.1:5064", "{}"),
        ("192.0.2.1:5064", "198.51.100.1:5070", "{}.VAL"),
        ("192.0.2.1:5064", "pvAccess", "pva://{}"),
        ("localhost:5064", "127.0.0.2:5064", "{}"),
    ],
    ids=["two interfaces", "a gateway", "two protocols", "two interfaces of this host"],
)
def test_one_pv_has_one_writer_however_it_is_reached(take, one, other, form):
    take(one)
    with pytest.raises(RefusedError, match="another Beamhelm"):
        take(other, form)


def test_simulators_on_this_host_may_serve_the_machines_names(take):
    for server in ("192.0.2.1:5064", "localhost:5064", "localhost:5066"):
        take(server)
    with pytest.raises(RefusedError):
        take("localhost:5066")
