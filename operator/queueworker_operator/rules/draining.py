"""What lets a worker finish its jobs when its pod is deleted: the signal, the time, and the sidecars that jobs use."""

import math

from queueworker.units import parse_duration
from queueworker_operator.pool import Manifest, Problem, Spec

GRACE_PERIOD = "terminationGracePeriodSeconds"
# After shutdownTimeout the worker takes up to 10 s to stop the remaining jobs and record them as interrupted. The CRD's
# rules have the same figure.
SECONDS_TO_RECORD_INTERRUPTIONS = 10
SPARE_SECONDS = 10
# Such a container only holds settings for the proxy that Istio injects, and Istio decides where that runs.
INJECTED_IMAGE = "auto"

# The kubelet sends SIGTERM once, to PID 1. A worker that is still starting would miss it, and so would one under a
# shell, which passes no signal on. Either would take jobs until it is killed. So this hook waits for the worker, and
# signals it unless it is PID 1.
#
# - The worker is the process that has the flight record open, and whose parent has not. It opens that file as soon as
#   it can handle SIGTERM.
# - A worker that runs as another user cannot be seen. Once its port listens, it is left to the kubelet's signal.
# - A wrapper that catches SIGTERM (the bit 0x4000 of SigCgt) may exit on it, and so kill the jobs. The kubelet's signal
#   comes only after the hook, which therefore lasts as long as the worker.
STOP_THE_WORKER = """\
has_record() {
  for fd in /proc/$1/fd/*; do [ "$fd" -ef "$QUEUEWORKER_FLIGHT_RECORD" ] && return; done
  false
}
port=$(printf %04X "$QUEUEWORKER_METRICS_PORT") workers= listens=
cd /proc
until has_record 1; do
  grep -qs ":$port [0:]* 0A" net/tcp net/tcp6 && listens=yes
  for pid in [0-9]*; do
    has_record $pid && read -r stat <$pid/stat && set -- ${stat##*) } && ! has_record $2 && workers="$workers $pid"
  done
  [ "$workers$listens" ] && break
  sleep 0.1
done
has_record 1 && exit
[ "$workers" ] && kill $workers
for pid in $workers; do
  while has_record $pid && grep -q '^SigCgt:.*[4-7c-f]...$' 1/status; do sleep 0.5; done
done
"""


def grace_period(spec: Spec) -> int:
    """The template's grace period if that is long enough, and otherwise shutdownTimeout plus 20 s."""
    asked = _asked_grace_period(spec)
    return _shortest_grace_period(spec) + SPARE_SECONDS if asked is None or grace_problem(spec) else asked


def grace_problem(spec: Spec) -> Problem | None:
    """The CRD refuses this too, unless the pool is older than its rule or shutdownTimeout is in days."""
    asked, shortest = _asked_grace_period(spec), _shortest_grace_period(spec)
    if asked is None or asked >= shortest:
        return None
    return Problem(
        "SpecInvalid",
        f"spec.template.spec.{GRACE_PERIOD} is ignored, because {asked} s would kill jobs before spec.shutdownTimeout "
        f"is over. Leave it out, write at least {shortest}, or lower spec.shutdownTimeout.",
    )


def with_native_sidecars(pod: Manifest) -> Manifest:
    """Turn sidecars into restarting init containers, which the kubelet stops only after the worker has drained."""
    worker, *others = pod["containers"]
    injected = [each for each in others if each.get("image") == INJECTED_IMAGE]
    sidecars = [each | {"restartPolicy": "Always"} for each in others if each not in injected]
    if not sidecars:
        return pod
    return pod | {"containers": [worker, *injected], "initContainers": [*pod.get("initContainers", ()), *sidecars]}


def _shortest_grace_period(spec: Spec) -> int:
    return math.ceil(parse_duration(spec.shutdown_timeout)) + SECONDS_TO_RECORD_INTERRUPTIONS


def _asked_grace_period(spec: Spec) -> int | None:
    asked = (spec.template.get("spec") or {}).get(GRACE_PERIOD)
    return asked if isinstance(asked, int) else None
