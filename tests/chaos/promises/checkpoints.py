"""`step` and `save`, with the job's own connection and without."""

from collections import defaultdict
from collections.abc import Iterator

from tests.apps.chaos import PAGES
from tests.chaos.history import History


def writes_commit_with_their_checkpoints(history: History) -> Iterator[str]:
    """However its runs ended, a job's writes are exactly those that its checkpoints stand for."""
    written, saved = defaultdict(list), history.checkpoints
    for page in history.named("page"):
        written[page.mark].append(page.key)
    for job in history.named("resuming"):
        first = saved.get((job.id, "draw"), 0)
        pages = saved.get((job.id, ""), 0) + ((job.id, "last page") in saved)
        if sorted(written[job.mark]) != list(range(first, first + pages)):
            yield f"its writes and its checkpoints disagree: {job}"
        if job.state == "succeeded" and pages != PAGES + 1:
            yield f"lost a checkpoint: {job}"


def a_run_goes_on_where_the_last_one_stopped(history: History) -> Iterator[str]:
    """Once `step` or `save` has returned, every later run gets that value."""
    for job in history.named("stepping"):
        runs = history.kept_runs(job)
        kept = [note for run in runs for note in run.notes if not history.may_be_lost(run.start, note.time)]
        if len({note.value for note in kept if note.word == "drew"}) > 1:
            yield f"a finished step ran again: {job}, {runs}"
        for run in runs:
            saved = max((note.value for note in kept if note.word == "saved" and note.time < run.start), default=0)
            # A run that was frozen before its first line may start after the one that has replaced it.
            if any(note.value < saved for note in run.noted("resumed")) and not history.was_frozen(run):
                yield f"resumed before its last save: {job}, {runs}"


ALL = (writes_commit_with_their_checkpoints, a_run_goes_on_where_the_last_one_stopped)
