"""Matches the edge types that a module knows to the graph's channels."""

from collections.abc import Mapping, Sequence

from harness.data.edge_types import EdgeType
from harness.errors import InputError, unknown
from harness.graph import Channel, Schema

Declared = Sequence[EdgeType] | Mapping[EdgeType, str]


def own_names(schema: Schema) -> dict[EdgeType, Channel]:
    """As in `graph_to_pyg` and `graph_to_dgl`: a relation's name goes from head to tail, and rev_name goes back."""
    names = {}
    for forward in (channel for channel in schema.channels if not channel.reverse):
        names[forward.receiver, forward.name, forward.sender] = schema.mirror(forward)
        if schema.mirror(forward) != forward:
            names[forward.sender, f"rev_{forward.name}", forward.receiver] = forward
    return names


def match(declared: Declared, schema: Schema) -> dict[EdgeType, Channel]:
    """By name, or else to the only edge type left between the same node types. A mapping gives the names outright."""
    own, matched = own_names(schema), {}
    for edge_type in declared:
        source, name, destination = edge_type
        parallel = {key[1]: channel for key, channel in own.items() if key[::2] == (source, destination)}
        if not parallel:
            raise InputError(f"the module knows the edge type {edge_type}, but no relation joins those node types")
        if isinstance(declared, Mapping):
            name = declared[edge_type]
            if name not in parallel:
                raise unknown(f"edge type from {source} to {destination},", name, parallel)
        elif name not in parallel:
            rivals = {other[1] for other in declared if other[::2] == (source, destination)}
            free = [other for other in parallel if other not in rivals]
            if len(free) != 1 or len(rivals - set(parallel)) != 1:
                raise InputError(
                    f"cannot tell which of the graph's {', '.join(parallel)} the module calls {edge_type}: "
                    "set edge_types to a dict from each of the module's edge types to the graph's name for it"
                )
            name = free[0]
        matched[edge_type] = parallel[name]
    return matched
