"""The targets and the other columns that flags give a role."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

# The kind that the column of each role is read as. A time may be a number or a date, and an
# event a number or a boolean.
KINDS = {
    "weight": "number",
    "offset": "number",
    "exposure": "number",
    "group": "category",
    "query": "category",
    "time": None,
    "event": None,
}
OFFSETS = ("offset", "exposure")
SPLITS = ("group", "time")  # these only say which rows may be held out


@dataclass(frozen=True)
class Roles:
    targets: list[str]
    columns: dict[str, str] = field(default_factory=dict)  # from a role in KINDS to its column

    @classmethod
    def of(cls, targets: list[str] | None, **flags: str | None) -> "Roles":
        given = {role: name for role, name in flags.items() if name is not None}
        for exclusive in OFFSETS, ("group", "query"), ("query", "time"):
            if len(both := [role for role in exclusive if role in given]) > 1:
                raise ValueError(f"--{both[0]} does not go with --{both[1]}; pass only one")
        return cls(targets or [], given)

    @property
    def names(self) -> list[str]:
        return [*self.targets, *self.columns.values()]

    @property
    def has_offset(self) -> bool:
        return any(role in self.columns for role in OFFSETS)

    def to_metadata(self) -> dict[str, Any]:
        target = self.targets if len(self.targets) > 1 else self.targets[0]
        return {"target": target, **self.columns}

    def or_remembered(self, metadata: Mapping[str, Any], *wanted: str) -> "Roles":
        """Fill in the wanted roles that no flag gave. A flag with no name drops its role."""
        open_roles = [role for role in wanted if not (self.has_offset and role in OFFSETS)]
        remembered = {r: metadata[r] for r in open_roles if isinstance(metadata.get(r), str)}
        named = remembered | self.columns
        columns = {role: name for role, name in named.items() if name and role in KINDS}
        targets = self.targets or (remembered_targets(metadata) if "target" in wanted else [])
        return Roles(targets, columns)


def remembered_targets(metadata: Mapping[str, Any]) -> list[str]:
    target = metadata.get("target")
    names: list[Any] = target if isinstance(target, list) else [target]
    return names if all(isinstance(name, str) for name in names) else []


def check_exposure(estimator: Any, roles: Roles) -> None:
    """Only under a log link does adding the log of an exposure multiply the prediction."""
    if "exposure" not in roles.columns:
        return
    from stagewise.algorithms.losses import LOG_LINKED

    if getattr(estimator, "loss", None) not in LOG_LINKED:
        raise ValueError(f"--exposure needs one of the losses {', '.join(LOG_LINKED)}")
