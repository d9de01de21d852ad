"""Keeps a pool's PodDisruptionBudget as specified, and removes it once the pool no longer asks for one.

Budgets are not watched, so one that somebody edits or deletes is put right by the next pass, within a minute.
"""

from http import HTTPStatus

from queueworker_operator.kube.api import Kube, KubeError, applied_version
from queueworker_operator.pool import POOL_LABEL, Manifest, Pool, Problem
from queueworker_operator.rules.budget import budget_name, build_budget

REFUSALS = {HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY}


class BudgetKeeper:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        # Most pools have no budget, and then only the first pass has to look for one.
        self._may_exist = True
        self._applied: object = None

    async def keep(self, pool: Pool) -> Problem | None:
        """Return why the budget is not as specified."""
        wanted = build_budget(pool)
        try:
            if wanted:
                return await self._apply(pool, wanted)
            if self._may_exist:
                await self._remove(pool)
        except KubeError as error:
            if error.status not in REFUSALS:
                raise
            # The operator's role may lack the rights to budgets. That is no problem for a pool that never had one.
            if wanted or self._applied:
                return Problem("BudgetRejected", f"The operator cannot keep spec.disruptionBudget: {error}")
            self._may_exist = False
        return None

    async def _apply(self, pool: Pool, wanted: Manifest) -> Problem | None:
        self._may_exist = True
        name = budget_name(pool)
        existing = await self._kube.get_budget(pool.key.namespace, name)
        if existing and not _belongs_to(pool, existing):
            return Problem("NameTaken", f"Another PodDisruptionBudget is named {name}. Delete it, or rename the pool.")
        if not existing or self._applied != (wanted, applied_version(existing)):
            self._applied = wanted, applied_version(await self._kube.apply_budget(wanted))
        return None

    async def _remove(self, pool: Pool) -> None:
        existing = await self._kube.get_budget(pool.key.namespace, budget_name(pool))
        if existing and _belongs_to(pool, existing):
            await self._kube.delete_budget(existing)
        self._may_exist, self._applied = False, None


def _belongs_to(pool: Pool, budget: Manifest) -> bool:
    return bool(budget["metadata"].get("labels", {}).get(POOL_LABEL) == pool.metadata.name)
