"""What Gramine's library OS costs, with no SGX. See docs/how-to/enclaves.md."""

import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from pubsub_loadgen.broker.deployment import Deployment
from pubsub_loadgen.broker.driver import Load
from pubsub_loadgen.broker.errors import run
from pubsub_loadgen.broker.server_process import Server
from pubsub_loadgen.broker.whole_path import path_through, whole_path
from pubsub_loadgen.workloads import generate
from pubsub_proxy.keys.folder import Folder
from support.gramine import DirectProxy, build, direct_matcher

LOADS = {"batches of 500": Load(500, 4, 4, 1), "one event a request": Load(1, 64, 4, 1)}
TURNS = 3


async def main(place):
    build(place)
    filters, events = generate("fleet", 10_000, 20_000)
    async with AsyncExitStack() as stack:
        _, address = stack.enter_context(direct_matcher(place))
        proxy = stack.enter_context(DirectProxy(place, address))
        server = Server(proxy.process.pid, proxy.port, proxy.ready_line)
        inside = path_through(Deployment(Folder(proxy.dir), server), filters, events)
        paths = [
            await stack.enter_async_context(each) for each in (whole_path(filters, events), inside)
        ]
        for name, load in LOADS.items():
            rates = [
                [(await path.measure(load)).events_per_s for path in paths] for _ in range(TURNS)
            ]
            native, direct = map(max, zip(*rates, strict=True))
            print(
                f"{name}: {native:,.0f}/s natively, {direct:,.0f}/s inside, {direct / native:.2f} x"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        run(main(Path(temporary)))
