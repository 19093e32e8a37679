"""The query strings of the history's routes."""

import asyncio

import httpx
import numpy as np
import pytest
from fastapi import FastAPI
from hypothesis import given
from hypothesis import strategies as st

from beamhelm.core.config.service import ServiceConfig
from beamhelm.core.status import Event
from beamhelm.store.history.events import add_events
from beamhelm.store.history.published import Series
from beamhelm.store.history.trends import TrendWriter
from beamhelm.web.history import add_history

START_S = 1_790_000_000
MESSAGES = ["100% of B_1", "a & b = 'c'", "Örjan's + \\"]
KEYS = ["search", "kind", "since_s", "until_s", "before", "limit", "points", "format"]


@pytest.fixture(scope="module")
def get(tmp_path_factory):
    service = ServiceConfig(state_dir=tmp_path_factory.mktemp("state"))
    folder, app = service.history_dir("orbit"), FastAPI()
    folder.mkdir(parents=True, exist_ok=True)
    events = [Event(wall_s=START_S + at, level="error", message=m) for at, m in enumerate(MESSAGES)]
    add_events(folder, events, 1e6)
    writer = TrendWriter(folder, 1e8, 1.0)
    for second in range(30):
        writer.add(START_S + second, "closed", [Series("rf")], np.ones(1))
    writer.close()
    add_history(app, service, str)

    async def ask(route, query):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            return await client.get(f"http://localhost/api/loops/orbit/{route}", params=query)

    return lambda route, query: asyncio.run(ask(route, query))


@given(st.sampled_from("".join(MESSAGES).replace(" ", "")), st.integers(0, 3))
def test_a_search_is_plain_text_within_its_window(get, sought, skipped):
    found = get("history", {"search": sought.upper(), "since_s": START_S + skipped}).json()
    expected = [text for text in MESSAGES[skipped:] if sought.lower() in text.lower()]
    assert [event["message"] for event in found] == expected[::-1]


@pytest.mark.parametrize("route", ["history", "series/trend"])
@given(
    st.dictionaries(
        st.sampled_from(KEYS),
        st.text(max_size=5) | (st.floats() | st.integers()).map(str),
        max_size=2,
    )
)
def test_any_query_is_answered_or_its_faulty_key_is_named(get, route, query):
    answer = get(route, {"key": "rf"} | query)
    if answer.status_code != 200:
        assert answer.status_code == 422
        assert {problem["loc"][1] for problem in answer.json()["detail"]} <= query.keys()
