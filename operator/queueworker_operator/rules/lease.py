"""The Lease that says which of the operator's replicas leads.

No replica compares its clock with another's. Each measures for itself how long the Lease has stayed the same.
"""

from datetime import UTC, datetime
from typing import NamedTuple

from queueworker_operator.pool import Manifest, timestamp
from queueworker_operator.rules.pods import has_ended


class Sighting(NamedTuple):
    """Who held the Lease at the last look, and since when its version has not changed."""

    holder: str | None = None
    version: str | None = None
    since: float = 0
    duration: float = 0

    def is_open_to(self, replica: str, now: float) -> bool:
        return self.holder in (None, replica) or now - self.since >= self.duration


def sighted(last: Sighting, lease: Manifest | None, now: float) -> Sighting:
    version = lease["metadata"]["resourceVersion"] if lease else None
    if version == last.version:
        return last
    if lease is None:
        # Somebody has deleted it. Its holder does not know that yet, and is still at work.
        return last._replace(version=None, since=now)
    spec = lease.get("spec", {})
    return Sighting(spec.get("holderIdentity") or None, version, now, spec.get("leaseDurationSeconds", 0))


def held_by(replica: str, lease: Manifest, duration: float, now: datetime) -> Manifest:
    moment = f"{now.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
    spec = lease.get("spec", {}) | {"renewTime": moment, "leaseDurationSeconds": duration}
    if spec.get("holderIdentity") != replica:
        transitions = spec.get("leaseTransitions", -1) + 1
        spec |= {"holderIdentity": replica, "acquireTime": moment, "leaseTransitions": transitions}
    return lease | {"spec": spec}


def released(lease: Manifest) -> Manifest:
    return lease | {"spec": lease["spec"] | {"holderIdentity": ""}}


def may_be_running(pod: Manifest, now: datetime) -> bool:
    """A pod on a lost node stays in Terminating. Its deletionTimestamp is when its grace period ends."""
    killed_at = pod["metadata"].get("deletionTimestamp")
    return not has_ended(pod) and not (killed_at and killed_at < timestamp(now))
