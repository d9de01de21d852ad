"""How a pipeline looks in a terminal."""

from rich.text import Text
from rich.tree import Tree

from queueworker.cli.display import STATE_STYLES, text
from queueworker.control.formats import batch_counts, why_cancelled
from queueworker.control.pipelines import BatchStep, Chain, JobStep
from queueworker.units import counted


def tree(pipeline: Chain, job_id: int) -> Tree:
    root = Tree("", hide_root=True, guide_style="dim")
    _add_chain(root, pipeline, job_id)
    return root


def _add_chain(parent: Tree, chain: Chain, job_id: int) -> None:
    if chain.earlier:
        parent.add(text("earlier steps", "dim"))
    for number, step in enumerate(chain.steps):
        then = text("then " if number or chain.earlier else "", "dim")
        if isinstance(step, JobStep):
            _add_job(parent, then, step, job_id)
        else:
            _add_batch(parent, then, step, job_id)
    if chain.later:
        parent.add(text("then later steps", "dim"))


def _add_job(parent: Tree, then: Text, step: JobStep, job_id: int) -> None:
    job, mark = step.job, text("  <- this job" if step.job.id == job_id else "", "bold")
    node = parent.add(then + text(f"{job.name} #{job.id}  ") + text(job.state, STATE_STYLES.get(job.state, "")) + mark)
    if step.checkpoints:
        earlier = [f"{step.earlier_checkpoints:,} earlier"] if step.earlier_checkpoints else []
        node.add(text(f"checkpoints: {', '.join(earlier + step.checkpoints)}", "dim"))


def _add_batch(parent: Tree, then: Text, step: BatchStep, job_id: int) -> None:
    batch = step.batch
    counts = ", ".join(f"{count:,} {label}" for label, count in batch_counts(batch).items()) or "no members"
    node = parent.add(then + text(f"batch {batch.name + ' ' if batch.name else ''}#{batch.id}  {counts}"))
    if why := why_cancelled(batch):
        node.add(text(why, "yellow"))
    for member in step.members:
        _add_chain(node.add(text("member", "dim")) if len(member.steps) > 1 else node, member, job_id)
    if step.other_members:
        node.add(text(counted(step.other_members, "other member"), "dim"))
    for occasion, chain in step.completions.items():
        _add_chain(node.add(text(occasion, "dim")), chain, job_id)
