"""An installation's settings. Each of its objects bears them as a label, so they need no table."""

import json
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple

from .plan import Options, SearchPlan
from .session import Session
from .table import Table, literal

MARK = "-- adawidth_fast.pgvector 2 "  # the number is the format


class FullIndex(NamedTuple):
    name: str  # quoted
    form: str  # what it holds; see statements.indexed_values
    options: str = ""
    oid: int = 0


class Layout(NamedTuple):
    """What the table of prefixes holds."""

    width: int
    copies: bool  # whether it also holds each whole vector, inline, for a third pass
    rows: int  # of the user's table when the adapter and the width were chosen
    adapter: str | None  # the fingerprint of the user's own
    oid: int = 0  # which a restore changes
    in_step: str = "false"  # SQL that is true while the triggers can have missed no write


@dataclass(frozen=True)
class Record:
    table: Table
    options: Options = field(default_factory=Options)
    plan: SearchPlan = field(default_factory=SearchPlan)
    layout: Layout | None = None
    index: FullIndex | None = None
    legacy: bool = False  # whether it is of format 1

    @classmethod
    def parse(cls, label: str) -> "Record":
        table, options, plan, layout, index, _ = json.loads(label.removeprefix(MARK)).values()
        built = layout and Layout(*layout), index and FullIndex(*index)
        return cls(Table(**table), Options(*options), SearchPlan(**plan), *built)

    @property
    def label(self) -> str:
        """One line, which is an SQL comment."""
        return MARK + json.dumps(asdict(self))

    def following(self, plan: SearchPlan) -> "Record":
        """With that plan, and no index or prefixes that it has no use for."""
        index = self.index if plan.passes == 1 else None
        layout = self.layout if plan.passes > 1 else None
        return replace(self, plan=plan, index=index, layout=layout)


class Part(NamedTuple):
    """An object that install made."""

    role: str  # see Table.part
    kind: str  # FUNCTION, INDEX, SCHEMA or TABLE
    name: str  # quoted
    owner: str
    record: Record


def function(signature: str, body: str) -> str:
    return f"CREATE OR REPLACE FUNCTION {signature} LANGUAGE plpgsql AS {literal(body)};"


def handover(session: Session, table: Table, kind: str, name: str, public: str = "") -> str:
    """Statements that give an object to the table's owner, and only `public` to anyone else."""
    # ALTER DEFAULT PRIVILEGES may let other roles read a new table, or attach a new function.
    roles = """SELECT relowner::regrole::text, ARRAY(SELECT DISTINCT grantee::regrole::text
        FROM pg_default_acl, aclexplode(defaclacl) WHERE grantee NOT IN (0, relowner)
    ) FROM pg_class WHERE oid = $1"""
    owner, others = session.rows(roles, table.oid)[0]
    grant = f"GRANT {public} ON {kind} {name} TO PUBLIC;" if public else ""
    return f"""ALTER {kind} {name} OWNER TO {owner};
        REVOKE ALL ON {kind} {name} FROM {", ".join(["PUBLIC", *others])}; {grant}"""
