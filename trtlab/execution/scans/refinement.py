"""Further cases for a run, as work."""

from dataclasses import dataclass, replace

from trtlab.core.case import Case
from trtlab.core.options import Options
from trtlab.execution.scans.work import Listed
from trtlab.execution.user_code import UserCode
from trtlab.store.scan import Scope
from trtlab.store.table import Table


@dataclass(frozen=True)
class Refinement(Listed):
    table: Table
    code: UserCode
    listed: list[Case]
    free: tuple[str, ...] = ()  # the parameters that may have values beyond the grid

    @property
    def scope(self) -> Scope:
        for case in self.listed:
            self.code.task(case, Options())  # refuses a converter that is not at hand
        last = self.table.scans[-1].scope
        sample = len(self.table.whole.outcomes) + self.count
        return replace(
            last,
            sample=sample,
            free=self.free,
            converters=self.code.origins,
            user_ops=self.code.op_origins(last.user_ops),
        )
