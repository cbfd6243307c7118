"""Reading and storing review plans. No file ever changes: a plan grows by a file for each block."""

import logging
import re
from collections.abc import Iterable
from datetime import datetime
from typing import TypeVar

import msgspec

from sidecar.core import plan as plans
from sidecar.core.encodings import decode_versioned, pretty, version_of
from sidecar.core.errors import BadInput
from sidecar.core.plan import Block, Plan
from sidecar.store.object_store import AccessDenied, ObjectStore, open_stores
from sidecar.store.withdrawals import WithdrawalStore

logger = logging.getLogger(__name__)

T = TypeVar("T")

FOLDER = "plans"
_PLAN = re.compile(r"[^/]+/[0-9a-f]+/plan[^/]*\.json")


class PlanStore:
    """Raises BadInput for a plan that cannot be read: its labels would pass for a random sample."""

    def __init__(self, logs: Iterable[str]) -> None:
        self._logs = list(logs)
        self._stores = open_stores(self._logs, FOLDER)

    def read(self) -> list[Plan]:
        """Oldest first, each with its later blocks in its pool."""
        files = {path: store for store in self._stores for path in self._paths_in(store)}
        found = []
        for path in filter(_PLAN.fullmatch, files):
            plan, start = _decode(files[path], path, Plan), f"{path.rpartition('/')[0]}/block-"
            blocks = (_decode(files[name], name, Block) for name in sorted(files) if name.startswith(start))
            pool, ends = dict[str, None](), []
            for ids in (plan.pool, *(block.pool for block in blocks)):
                pool |= dict.fromkeys(ids)
                ends.append(len(pool))
            found.append(msgspec.structs.replace(plan, pool=tuple(pool), block_ends=tuple(ends)))
        return sorted(found, key=lambda plan: (plan.ts, plan.seed))

    def add(self, plan: Plan) -> None:
        self._write(f"{_folder(plan)}/plan.json", plan)

    def revise(self, plan: Plan) -> None:
        """Other terms for the same order, so that no label is wasted."""
        first = msgspec.structs.replace(plan, pool=plan.pool[: plan.block_ends[0]], block_ends=())
        self._write(f"{_folder(plan)}/plan-{plan.ts:%Y%m%dT%H%M%S.%f}Z.json", first)

    def extend(self, plan: Plan, pool: Iterable[str], now: datetime) -> None:
        """Blocks sort by how long the pool was, so that a clock that is behind cannot put one before another."""
        name = f"block-{len(plan.pool):09d}-{now:%Y%m%dT%H%M%S.%f}Z.json"
        self._write(f"{_folder(plan)}/{name}", Block(pool=tuple(pool)))

    def _paths_in(self, store: ObjectStore) -> list[str]:
        try:
            return [stored.path for stored in store.listing()]
        except AccessDenied as error:
            # Credentials from the first release reach only segments, so they are denied the withdrawals too.
            withdrawals = WithdrawalStore(self._logs)
            withdrawals.read_all()
            if not withdrawals.denied or withdrawals.why_required:
                raise
            logger.warning("assuming that no review was planned: %s", error)
            return []

    def _write(self, path: str, value: Plan | Block) -> None:
        for store in self._stores:
            store.write(path, pretty(value))


def _folder(plan: Plan) -> str:
    return f"{plan.decision or 'drop-in'}/{plan.folder or plan.seed}"


def _decode(store: ObjectStore, path: str, kind: type[T]) -> T:
    try:
        text = store.read(path).decode(errors="replace")
        version = plans.LATER_VERSION if version_of(text) == plans.LATER_VERSION else plans.VERSION
        return decode_versioned(text, kind, version, f"{FOLDER}/{path}")
    except BadInput as error:
        raise BadInput(f"a review's plan cannot be read: {error}") from None
