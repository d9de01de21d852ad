"""The Events that `kubectl describe` shows under a pool."""

import logging
from datetime import UTC, datetime

from queueworker_operator.kube.api import Kube, KubeError
from queueworker_operator.pool import MANAGER, Manifest, Pool, timestamp
from queueworker_operator.rules.conditions import MESSAGE_LIMIT

log = logging.getLogger(__name__)


async def post_event(kube: Kube, pool: Pool, suffix: str, kind: str, reason: str, message: str) -> None:
    """Post the Event POOL.SUFFIX unless it exists. A refusal, as by a quota, is only logged."""
    event = build_event(pool, f"{pool.metadata.name}.{suffix}", kind, reason, message, datetime.now(UTC))
    try:
        await kube.create_event(event)
    except KubeError as error:
        log.warning("Pool %s: could not post the Event %s: %s", pool.key, reason, error)


def build_event(pool: Pool, name: str, kind: str, reason: str, message: str, now: datetime) -> Manifest:
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"namespace": pool.metadata.namespace, "name": name},
        "involvedObject": pool.reference | {"namespace": pool.metadata.namespace},
        "type": kind,
        "reason": reason,
        "message": message[:MESSAGE_LIMIT],
        "source": {"component": MANAGER},
        "firstTimestamp": timestamp(now),
        "lastTimestamp": timestamp(now),
        "count": 1,
    }
