"""Turns samples into leads, and those into text, the performance page's tables and the README's chart."""
import itertools
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cases import GROUPS, Point, Setting
from libraries import CPUS, DUNLIN, HERE
from sampling import FLOOR, Sample

# A case is lost if its lead is under this, which allows for noise.
LEAST_LEAD = 0.95
ROOT = HERE.parent

Cells = Sequence[str]
Times = dict[str, float]  # library -> nanoseconds


def machine() -> str:
    facts = dict(re.findall(r"(?m)^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text()))
    if "model name" in facts:
        name = f"{facts['model name']} (family {facts.get('cpu family')}, model {facts.get('model')})"
    else:
        name = f"Arm (implementer {facts.get('CPU implementer')}, part {facts.get('CPU part')})"
    return f"{len(CPUS)} {'virtual ' * ('hypervisor' in facts.get('flags', ''))}CPUs, {name}"


def best_peer(times: Times) -> str | None:
    return min(times.keys() - {DUNLIN, FLOOR}, key=times.__getitem__, default=None)


@dataclass
class Result:
    point: Point
    times: dict[str, Times]  # by placement

    @property
    def leads(self) -> dict[str, float]:
        """The fastest peer's time over Dunlin's, in each placement that has samples of all the libraries."""
        libraries = {name for times in self.times.values() for name in times} - {FLOOR}
        return {place: times[peer] / times[DUNLIN] for place, times in self.times.items()
                if libraries | {DUNLIN} <= times.keys() and (peer := best_peer(times))}

    @property
    def lead(self) -> float:
        return statistics.geometric_mean(self.leads.values())

    @property
    def is_lost(self) -> bool:
        return any(lead < LEAST_LEAD for lead in self.leads.values())


def results(samples: list[Sample]) -> list[Result]:
    """Each library's median. The floor's samples come from several loops, so the least of those counts."""
    grouped: dict[Point, dict[tuple[str, str], list[float]]] = defaultdict(lambda: defaultdict(list))
    for sample in samples:
        grouped[sample.point][sample.placement, sample.library].append(sample.nanoseconds)
    found = []
    for point, series in grouped.items():
        result = Result(point, defaultdict(dict))
        for (place, library), times in sorted(series.items(), reverse=True):
            result.times[place][library] = min(times) if library == FLOOR else statistics.median(times)
        found.append(result)
    return sorted(found, key=lambda result: list(GROUPS).index(result.point.group))


def by_group(found: list[Result]) -> dict[str, list[Result]]:
    return {name: list(own) for name, own in itertools.groupby(found, lambda result: result.point.group)}


def figure(number: float | None) -> str:
    return "" if number is None else f"{number:,.{0 if number >= 100 else 1}f}"


def ratio(lead: float | None) -> str:
    return "" if lead is None else f"{lead:.{2 if lead < 10 else 0}f}x"


def table(rows: Sequence[Cells], labels: int = 1) -> str:
    """A Markdown table that also reads well as text. The columns after the first `labels` are aligned right."""
    widths = [max(2, *map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * width if column < labels else "-" * (width - 1) + ":" for column, width in enumerate(widths)]
    return "\n".join("| " + " | ".join((cell.ljust if column < labels else cell.rjust)(widths[column])
                                       for column, cell in enumerate(row)) + " |" for row in [rows[0], rule, *rows[1:]])


def describe(point: Point) -> str:
    """The case, with its setting if that is not its group's own."""
    return f"`{point}`" + f" ({point.setting})" * (point.setting != GROUPS[point.group].setting)


def statistics_of(compared: list[Result]) -> Cells:
    leads = [result.lead for result in compared]
    return [str(len(leads)), ratio(statistics.geometric_mean(leads)), ratio(statistics.median(leads)),
            str(sum(result.is_lost for result in compared))]


def summary(compared: list[Result]) -> str:
    rows = [[GROUPS[name].title, *statistics_of(own)] for name, own in by_group(compared).items()]
    return table([["group", "cases", "mean lead", "median lead", "lost"], *rows, ["all", *statistics_of(compared)]])


def losses(compared: list[Result]) -> str:
    lost = sorted((result for result in compared if result.is_lost), key=lambda result: min(result.leads.values()))
    rows = [[GROUPS[result.point.group].title, describe(result.point),
             ", ".join(f"{ratio(lead)} {place}".strip() for place, lead in result.leads.items())] for result in lost]
    return table([["group", "case", "lead"], *rows], labels=3) if rows else "None."


def steep(found: list[Result]) -> Iterator[str]:
    """Where Dunlin's time grows over three times as much as the message, which is more than caches explain."""
    series: dict[tuple[Setting, str, str], list[tuple[int, float]]] = defaultdict(list)
    for result in found:
        for place, times in result.times.items():
            if DUNLIN in times and result.point.is_sized and result.point.number:
                series[result.point.setting, result.point.case, place].append((result.point.number, times[DUNLIN]))
    for (setting, case, _), points in series.items():
        for (small, before), (large, after) in itertools.pairwise(sorted(points)):
            if after / before > 3 * large / small:
                yield f"{case} ({setting}): {large} bytes take {after / before:.0f} times as long as {small}"


def text(found: list[Result], names: list[str]) -> Iterator[str]:
    for name, own in by_group(found).items():
        columns = [each for each in [*names, FLOOR] if any(each in t for result in own for t in result.times.values())]
        rows = [[describe(result.point).replace("`", ""), place, *(figure(times.get(each)) for each in columns),
                 ratio(result.leads.get(place))] for result in own for place, times in result.times.items()]
        yield table([[name, "CPUs", *columns, "lead"], *rows], labels=2)
    if compared := [result for result in found if result.leads]:
        yield summary(compared)
        yield f"Lost:\n{losses(compared)}"
    if compared and (others := [describe(result.point) for result in found if not result.leads]):
        yield f"Not compared: {', '.join(others)}"
    if lines := list(steep(found)):
        yield "\n".join(["Growing faster than the message:", *lines])


def details(own: list[Result]) -> str:
    places = sorted({place for result in own for place in result.leads}, reverse=True)

    def cells(result: Result, place: str) -> Cells:
        times = result.times.get(place, {})
        if place not in result.leads or not (peer := best_peer(times)):
            return ["", "", ""]
        return [figure(times[DUNLIN]), f"{figure(times[peer])} ({peer})", ratio(result.leads[place])]

    head = ["case", *(cell for place in places for cell in [f"Dunlin, {place}".strip(", "), "fastest peer", "lead"])]
    rows = [[describe(result.point), *(cell for place in places for cell in cells(result, place))] for result in own]
    return table([head, *rows])


def chart(compared: list[Result], where: str) -> Iterator[str]:
    left, doubling, row_height, top = 330, 70, 22, 54
    groups = by_group(compared)
    bottom = top + row_height * len(groups)

    def place(lead: float) -> int:
        return round(left + doubling * math.log2(min(max(lead, 0.5), 32)))

    yield (f'<svg xmlns="http://www.w3.org/2000/svg" width="{place(32) + 60}" height="{bottom + 26}" '
           'font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="white"/>')
    yield '<text x="10" y="20" font-weight="bold">The fastest peer\'s time over Dunlin\'s: the median case</text>'
    yield f'<text x="10" y="38" fill="#555">{where}</text>'
    for mark in (0.5, 1, 2, 4, 8, 16, 32):
        yield (f'<path d="M{place(mark)} {top}V{bottom}" stroke="#{"555" if mark == 1 else "ddd"}"/>'
               f'<text x="{place(mark)}" y="{bottom + 16}" text-anchor="middle">{mark}x</text>')
    for row, (name, own) in enumerate(groups.items()):
        y, lead = top + row_height * row + row_height // 2, statistics.median(result.lead for result in own)
        yield (f'<text x="10" y="{y + 4}">{GROUPS[name].title}</text>'
               f'<path d="M{left} {y}H{place(lead)}" stroke="#{"2a6f97" if lead >= 1 else "b5442e"}" '
               f'stroke-width="14"/><text x="{max(place(lead), left) + 5}" y="{y + 4}">{ratio(lead)}</text>')
    yield "</svg>\n"


def rewrite(page: str, marker: str, parts: Sequence[str]) -> None:
    """Replaces what a page has between `<!-- marker -->` and the next `<!-- end -->`."""
    before, opening, rest = (ROOT / page).read_text().partition(f"<!-- {marker} -->")
    after = rest[rest.index("<!-- end -->"):]
    (ROOT / page).write_text("\n\n".join([before + opening, *(re.sub("  +", " ", part) for part in parts), after]))


def publish(found: list[Result], where: str, rounds: int) -> None:
    compared = [result for result in found if result.leads]
    count, _, median, lost = statistics_of(compared)
    rewrite("README.md", "compare.py", [
        f"Over {count} cases, each against the fastest of Open MPI, MPICH and Intel MPI, Dunlin's median lead is "
        f"{median},\nand it is slower in {lost}. That is on {where}."])
    rewrite("docs/performance.md", "compare.py leads", [
        f"Measured on {where}, with `--rounds {rounds}`.", summary(compared), "### Where Dunlin is behind",
        losses(compared)])
    rewrite("docs/performance.md", "compare.py cases", [
        part for name, own in by_group(compared).items()
        for part in [f"### `{name}`: {GROUPS[name].title}", details(own)]])
    (ROOT / "docs/leads.svg").write_text("\n".join(chart(compared, where)))
