"""Naming relations and meta-paths."""

from harness.graph import Relation


def between(head: str, tail: str) -> Relation:
    return Relation(f"{head}-{tail}", head, tail)


def round_trips(head: str, *tails: str) -> dict[str, list[str]]:
    """The meta-paths out to each tail type and back, named by initials: PAP, PSP."""
    names = {tail: between(head, tail).name for tail in tails}
    return {f"{head[0]}{tail[0]}{head[0]}".upper(): [name, f"~{name}"] for tail, name in names.items()}
