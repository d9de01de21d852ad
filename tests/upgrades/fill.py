"""Enqueues something of every kind. Run by version 1, whose workers then get as far as they can."""

from msgspec import Raw

from queueworker import batch, chain
from tests.upgrades.jobs import app, fails_once, fails_until_mended, limited, note, rated, unique, waits_at_gate

app.control.pause("paused")
paused, in_an_hour, in_two_hours = note.options(queue="paused"), note.options(delay="1h"), note.options(delay="2h")

note.enqueue("succeeded")
fails_once.enqueue("to be retried")
in_an_hour.enqueue("delayed")
note.options(queue="paused", priority=7).enqueue("paused")
app.control.cancel(paused.enqueue("cancelled").id)
waits_at_gate.enqueue("running")
waits_at_gate.enqueue("parked")
app.enqueue_many(rated.prepare(f"rated {n}") for n in range(3))

for key, body in {"newline": b'{\n"a": 1\n}', "a": b'"a"', "b": b'"b"'}.items():
    unique.options(queue="paused").enqueue(key, Raw(body))
for key in ("on offer", "behind it"):
    limited.options(queue="paused").enqueue(key, 2, Raw(b"0"))
limited.options(delay="1h").enqueue("NUL", 1, Raw(rb'"\u0000"'))

chain(note.prepare("chain 1"), in_an_hour.prepare("chain 2"), in_two_hours.prepare("chain 3")).enqueue()
chain(
    fails_until_mended.prepare("failed 1"), in_an_hour.prepare("failed 2"), in_two_hours.prepare("failed 3")
).enqueue()
first, _ = chain(paused.prepare("cancelled 1"), in_an_hour.prepare("cancelled 2")).enqueue()
app.control.cancel(first.id)

batch(
    [note.prepare("member 1"), fails_until_mended.prepare("member 2"), paused.prepare("member 3")],
    name="half done",
    allowed_failures=1,
    on_success=in_an_hour.prepare("on success"),
    on_failure=note.prepare("on failure"),
).enqueue()
batch([note.prepare("only member")], name="done", on_finish=note.prepare("on finish")).enqueue()
