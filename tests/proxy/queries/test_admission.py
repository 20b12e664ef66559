import asyncio

from pubsub_proxy.queries.admission import QueryAdmission
from pubsub_proxy.queries.settings import QuerySettings
from support.stores import asynchronous


@asynchronous
async def test_queries_past_an_orgs_limit_or_the_proxys_wait_their_turn():
    admission = QueryAdmission(QuerySettings(max_queries=3, max_org_queries=2))
    began, may_end = [], asyncio.Event()

    async def query(org):
        async with admission.turn(org):
            began.append(org)
            await may_end.wait()

    async with asyncio.TaskGroup() as tasks:
        for org in ("acme", "acme", "acme", "shop", "port"):
            tasks.create_task(query(org))
        await asyncio.sleep(0)
        assert began == ["acme", "acme", "shop"]
        may_end.set()
    assert sorted(began[3:]) == ["acme", "port"]
