"""Draws attacked targets."""

from collections.abc import Iterator

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from harness.report.drawing import INK, Look, Picture, canvas, colours, legend, short
from harness.report.examples import Edge, Example, Node

EDGE_STYLES: dict[str, Look] = {
    "kept": {"color": "#b4bac5", "linewidth": 1.2},
    "add": {"color": "#d1242f", "linewidth": 2},
    "delete": {"color": "#d1242f", "linewidth": 1.4, "linestyle": (0, (1.5, 2))},
}
EDGE_NAMES = {"kept": "edge", "add": "added edge", "delete": "deleted edge"}


def before_and_after(found: list[Example], name: str) -> Iterator[Picture]:
    if not found:
        return
    whole = found[0].edges is not None
    scenes = [_after(example) for example in found]
    places = [_places(example.target, scene) for example, scene in zip(found, scenes, strict=True)]
    palette = colours(dict.fromkeys(node.kind for nodes in places for node in nodes))
    with canvas(0.5 + 2.9 * (1 + whole)) as figure:
        grid = figure.subplots(1 + whole, len(found), squeeze=False)
        for example, scene, place, panels in zip(found, scenes, places, grid.T, strict=True):
            before = {edge: "kept" for edge, kind in scene.items() if kind != "add"}
            for axes, edges, title in zip(panels, [before] * whole + [scene], _titles(example, before), strict=True):
                _draw(axes, example.target, edges, place, palette)
                axes.set_title(title)
        handles: dict[str, Artist] = {EDGE_NAMES[kind]: Line2D([], [], **look) for kind, look in EDGE_STYLES.items()}
        handles |= {f"{kind} node": Line2D([], [], marker="o", linestyle="", color=c) for kind, c in palette.items()}
        legend(figure, handles, columns=min(len(handles), 6))
        caption = "Broken targets of median degree, with the victim's predictions."
        lacking = " The run's data is not at hand, so only the flips are drawn."
        yield Picture.of(figure, name, caption + lacking * (not whole))


def _titles(example: Example, before: dict[Edge, str]) -> list[str]:
    """For the two panels, or for the only one."""
    lead = f"{short(example.title)}\n{short(' '.join(example.target), 24)}, degree {example.degree}"
    if example.edges is None:
        return [f"{lead}\n{short(example.before, 16)} → {short(example.after, 16)}"]
    drawn = sum(example.target in edge[:2] for edge in before)
    lead += f" ({drawn} drawn)" * (drawn < example.degree)
    return [f"{lead}\nbefore: {short(example.before)}", f"after: {short(example.after)}"]


def _after(example: Example) -> dict[Edge, str]:
    """Every edge to draw. The flip of a symmetric relation may name an edge from its other end."""
    known = set(example.edges or [])
    mirrored = {
        Edge(e.tail, e.head, e.relation) for e, kind in example.flips.items() if kind == "delete" and e not in known
    }
    return {edge: "kept" for edge in example.edges or [] if edge not in mirrored} | example.flips


def _places(target: Node, edges: dict[Edge, str]) -> dict[Node, complex]:
    """A ring round the target, in which the far end of a flip away from it follows its near end, further out."""
    near = sorted({node for edge in edges if target in edge[:2] for node in edge[:2]} - {target})
    ring = list(near)
    for edge in edges:
        for node, other in (edge[:2], edge[1::-1]):
            if node != target and node not in ring:
                ring.insert(ring.index(other) + 1 if other in ring else len(ring), node)
    turns = np.exp(2j * np.pi * (np.arange(len(ring)) + 0.5) / len(ring))
    inner = 1 if len(ring) == len(near) else 0.62
    return {target: 0j} | {node: turn * (inner if node in near else 1) for node, turn in zip(ring, turns, strict=True)}


def _draw(
    axes: Axes, target: Node, edges: dict[Edge, str], places: dict[Node, complex], palette: dict[str, str]
) -> None:
    for edge, kind in edges.items():
        ends = np.array([places[edge.head], places[edge.tail]])
        axes.plot(ends.real, ends.imag, **EDGE_STYLES[kind])
    for node in dict.fromkeys(node for edge in edges for node in edge[:2] if node != target):
        place = places[node]
        axes.plot(place.real, place.imag, "o", markersize=10, color=palette[node.kind], markeredgecolor="white")
        way = place / abs(place)
        side = "center" if abs(way.real) < 0.2 else "left" if way.real > 0 else "right"
        offset: Look = {"xytext": (8 * way.real, 12 * way.imag), "textcoords": "offset points", "in_layout": False}
        axes.annotate(short(node.name, 12), (place.real, place.imag), ha=side, va="center", fontsize=8, **offset)
    axes.plot(0, 0, "o", markersize=17, color=palette[target.kind], markeredgecolor=INK, markeredgewidth=1.5)
    axes.set(xlim=(-1.7, 1.7), ylim=(-1.25, 1.25), aspect="equal")
    axes.set_axis_off()
