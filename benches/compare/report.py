"""Turns the times into a Markdown report."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from cases import Case
from peers import Timings
from tables import table


@dataclass(frozen=True)
class Row:
    """A case's times in seconds, and the bytes per second of a copy at its size."""

    case: Case
    ours: float
    peers: Mapping[str, float]
    copy_bandwidth: float | None

    @property
    def fastest(self) -> str:
        return min(self.peers, key=self.peers.__getitem__)

    @property
    def ratio(self) -> float:
        """Above 1, evenkeel is faster than every peer."""
        return self.peers[self.fastest] / self.ours


def make_rows(
    cases: Sequence[Case], ours: Mapping[str, float], timings: Mapping[str, Timings]
) -> list[Row]:
    copies = timings["copy"].seconds
    # A copy reads and writes four bytes for each element of a size.
    bandwidth = {
        case.size: 8 * case.elements / copies[case.name]
        for case in cases
        if case.name in copies
    }
    rows = []
    for case in cases:
        peers = {
            peer: each.seconds[case.name]
            for peer, each in timings.items()
            if peer != "copy" and case.name in each.seconds
        }
        if case.name in ours and peers:
            rows.append(Row(case, ours[case.name], peers, bandwidth.get(case.size)))
    return rows


def microseconds(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds * 1e6:,.0f}" if seconds >= 1e-4 else f"{seconds * 1e6:#.3g}"


def summary(label: str, ratios: Mapping[str, float]) -> list[str]:
    worst = min(ratios, key=ratios.__getitem__)
    wins = sum(ratio >= 1 for ratio in ratios.values())
    return [
        label,
        f"{geometric_mean(ratios.values()):.2f}x",
        f"{wins} of {len(ratios)}",
        f"{ratios[worst]:.2f}x ({worst})",
    ]


def by_size(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """Odd and even sides together."""
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(row.case.size.removesuffix("_odd"), []).append(row)
    return groups


def summaries(rows: Sequence[Row], peers: Sequence[str]) -> str:
    def to_fastest(rows: Iterable[Row]) -> dict[str, float]:
        return {row.case.name: row.ratio for row in rows}

    lines = [summary("**The fastest peer in each case**", to_fastest(rows))]
    for size, group in by_size(rows).items():
        lines.append(summary(f"The fastest peer, {size} cases", to_fastest(group)))
    for peer in peers:
        ratios = {r.case.name: r.peers[peer] / r.ours for r in rows if peer in r.peers}
        lines.append(summary(peer, ratios))
    return table(["Against", "Geometric mean", "Cases won", "Worst case"], lines)


def details(rows: Sequence[Row], peers: Sequence[str]) -> str:
    def cells(row: Row) -> list[str]:
        bandwidth = row.case.bytes / row.ours
        return [
            row.case.name,
            microseconds(row.ours),
            f"{bandwidth / 1e9:.1f}",
            f"{bandwidth / row.copy_bandwidth:.0%}" if row.copy_bandwidth else "",
            *(microseconds(row.peers.get(peer)) for peer in peers),
            f"{row.ratio:.2f}x {row.fastest}",
        ]

    header = ["Case", "evenkeel", "GB/s", "Of copy", *peers, "Ratio to fastest"]
    return table(header, map(cells, rows))


def alone(cases: Sequence[Case], ours: Mapping[str, float]) -> str:
    """evenkeel's times, before any peer has run."""

    def cells(case: Case) -> list[str]:
        seconds = ours[case.name]
        return [case.name, microseconds(seconds), f"{case.bytes / seconds / 1e9:.1f}"]

    return table(["Case", "evenkeel, microseconds", "GB/s"], map(cells, cases))


def faults(timings: Mapping[str, Timings]) -> list[str]:
    return [
        f"- {peer}, {name}: {fault}"
        for peer, each in timings.items()
        for name, fault in each.faults.items()
    ]


def render(heading: str, rows: Sequence[Row], timings: Mapping[str, Timings]) -> str:
    peers = [peer for peer in timings if any(peer in row.peers for row in rows)]
    versions = ", ".join(f"{peer} {timings[peer].version}" for peer in peers)
    copies = {row.case.size: row.copy_bandwidth for row in rows}
    copied = ", ".join(
        f"{size} {each / 1e9:.1f}" for size, each in copies.items() if each
    )
    slowest = max((row.case for row in rows), key=lambda case: case.first_call_seconds)
    parts = [
        heading,
        f"Peers: {versions}.",
        "A ratio is the peer's time over evenkeel's: above 1, evenkeel is faster.",
        summaries(rows, peers),
        (
            "Times are microseconds per call. GB/s counts each input and the result once. "
            f"A copy into an existing array, in GB/s read and written: {copied}. "
            f"evenkeel's slowest first call took {slowest.first_call_seconds * 1e3:.0f} ms "
            f"({slowest.name})."
        ),
    ]
    for size, group in by_size(rows).items():
        parts += [f"### {size.capitalize()}", details(group, peers)]
    if left_out := faults(timings):
        parts += ["### Left out", "\n".join(left_out)]
    return "\n\n".join(parts) + "\n"
