"""awa, whose runtime is in Rust, on its queue storage and with its COPY producer. It takes the steady flow only."""

import asyncio
from dataclasses import dataclass

import awa
import common
import uvloop

TUNING = {"name": "default", "max_workers": common.FLOW_AT_ONCE, "claimers": 1, "claim_batch_size": 256}


@dataclass
class Flow:
    i: int
    padding: str


async def main(action: str, argument: str) -> None:
    client = awa.AsyncClient(common.DSN)
    if action == "setup":
        await client.migrate()
        await client.install_queue_storage()
    elif action == "work":

        @client.task(Flow)
        async def flow(job: awa.Job) -> None:
            await common.flow(job.args.i, "")

        await client.start([TUNING], poll_interval_ms=50)
        await asyncio.Event().wait()
    else:
        await common.keep_flowing(
            int(argument), lambda ids: client.enqueue_many_copy([Flow(i, common.PADDING) for i in ids])
        )


uvloop.run(main(*common.arguments()))
