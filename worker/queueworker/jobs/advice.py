"""Advice for an unknown option or attribute: what replaces a name from Celery, or what a typo may have meant."""

import difflib
from collections.abc import Collection

CALL_OPTIONS = ("connection", "queue", "priority", "delay", "run_at", "timeout", "tries", "expires", "meta")

_BACKOFF = "give @app.job backoff=, a duration or a list of them; without it the wait doubles from 2 s, with jitter"
_DATABASE = "one PostgreSQL holds the jobs and their results; give App(dsn=), or set QUEUEWORKER_DSN"
_TWICE = "a job always runs again after its worker is lost, unless you give @app.job at_most_once=True"
_RETRY = "give @app.job tries=; any exception is then retried, except queueworker.Fail"
_RESULT = "what a job returns is kept for --keep-succeeded, and app.control.wait(id) gives it"
_JSON = "arguments are always JSON, rebuilt from the function's annotations"

_CELERY_OPTIONS = {
    "max_retries": "give @app.job tries=, which counts the first run too, so max_retries=3 is tries=4",
    "autoretry_for": "give @app.job retry_on=, and tries= for how often",
    "dont_autoretry_for": _RETRY,
    "retry_kwargs": _RETRY,
    "default_retry_delay": _BACKOFF,
    "retry_backoff": _BACKOFF,
    "retry_backoff_max": _BACKOFF,
    "retry_jitter": _BACKOFF,
    "time_limit": "give timeout= to @app.job or .options()",
    "soft_time_limit": "give @app.job timeout=, which raises in the job, and timeout_grace= for the time to clean up",
    "countdown": "write .options(delay=…).enqueue(…)",
    "eta": "write .options(run_at=…).enqueue(…)",
    "headers": "write .options(meta=…).enqueue(…), and read queueworker.current_job().meta in the job",
    "args": "give the arguments to .enqueue(…)",
    "kwargs": "give the arguments to .enqueue(…)",
    "task_id": "the database picks the id; to keep out duplicates, give @app.job unique=",
    "bind": "remove it and `self`, and call queueworker.current_job() in the job",
    "base": "wrap the job with middleware=, and handle its failure with @job.on_failure",
    "link": "use queueworker.chain(…)",
    "link_error": "use @job.on_failure",
    "acks_late": _TWICE,
    "reject_on_worker_lost": _TWICE,
    "routing_key": "give queue=",
    "exchange": "give queue=",
    "default_queue": "give queue=",
    "routes": "give each job its queue=",
    "ignore_result": _RESULT,
    "result_expires": _RESULT,
    "track_started": "remove it: a running job always shows as running",
    "serializer": _JSON,
    "pydantic": _JSON,
    "broker": _DATABASE,
    "broker_url": _DATABASE,
    "backend": _DATABASE,
    "result_backend": _DATABASE,
    "include": "import the modules with jobs in the one that defines the app",
    "beat_schedule": "give @app.job cron= or every=, or call app.schedules.set",
    "always_eager": "in tests, run the jobs with the pytest plugin's job_queue.drain(app)",
}

JOB_ATTRIBUTES = {
    "delay": "write .enqueue(…)",
    "apply_async": "write .enqueue(…), or .options(queue=…, delay=…).enqueue(…)",
    "delay_on_commit": "write .options(connection=…).enqueue(…)",
    "apply_async_on_commit": "write .options(connection=…).enqueue(…)",
    "apply": "call the job itself to run it here and now",
    "s": "write .prepare(…)",
    "si": "write .prepare(…)",
    "signature": "write .prepare(…)",
    "retry": "raise queueworker.Release(delay) in the job",
    "request": "call queueworker.current_job() in the job",
    "update_state": "call queueworker.current_job().progress(…) in the job",
}
PIPELINE_ATTRIBUTES = dict.fromkeys(("delay", "apply_async"), "write .enqueue()")
APP_ATTRIBUTES = {
    "task": "write @app.job",
    "send_task": "write app.control.enqueue(name, args)",
    "conf": "give the jobs' defaults to App(…)",
    "config_from_object": "give the jobs' defaults to App(…)",
    "autodiscover_tasks": _CELERY_OPTIONS["include"],
    "AsyncResult": "write app.control.wait(id)",
}


def unknown_option(name: str, known: Collection[str], job_options: Collection[str]) -> str:
    """`known` are the options that would have been right in this call, and `job_options` those of `@app.job`."""
    if ours := _CELERY_OPTIONS.get(name) or _CELERY_OPTIONS.get(name.removeprefix("task_")):
        advice = f"that is Celery's name. Here, {ours}"
    elif name in CALL_OPTIONS:
        advice = f"it is for one call, so write .options({name}=…).enqueue(…)"
    elif name in job_options:
        advice = "it is for all runs of a job, so give it to @app.job"
    elif nearest := difflib.get_close_matches(name, known, n=1):
        advice = f"did you mean {nearest[0]}?"
    else:
        advice = f"the options are {', '.join(known)}"
    return f"there is no option {name!r}; {advice}"


def misplaced_option(name: str) -> str | None:
    """Advice for an option that was passed as an argument of the job, as in `.enqueue(delay=5)`."""
    if name in CALL_OPTIONS:
        return f"write .options({name}=…).enqueue(…)"
    return _CELERY_OPTIONS[name] if name in ("countdown", "eta") else None
