"""Measures the leaderboard, and rewrites its records and its tables in the docs.

    python -m benchmarks.leaderboard [AUDIT ...] [--only ENTRY ...] [--missing] [--batch N] [--every-attack]

Every entry gets quick_2, and its leading dozen get standard_2. The records and tables are written after each batch of
entries, and the same command resumes from the store in monna-audit.
"""

import argparse
import re
import sys
from pathlib import Path
from statistics import fmean
from typing import Any

import monna
from monna.config import registry
from monna_sweeps import spec
from monna_sweeps.audit import auditing, frozen, leaderboard
from monna_sweeps.audit.entrant import Entrant
from monna_sweeps.audit.summary import percent, with_interval
from monna_sweeps.audit.verdict import Result, Verdict
from monna_sweeps.errors import Interrupted, ServiceError
from monna_sweeps.spec.naming import spelt

ROOT = Path(__file__).parents[1]
OUT, PAGE = ROOT / "monna-audit", ROOT / "docs" / "audit.md"
QUICK, STANDARD, LEADING = "quick_2", "standard_2", 12
COMBINATIONS = ["nnm+trimmed_mean", "nnm+geometric_median", "arc+trimmed_mean", "arc+nnm+trimmed_mean"]
CLIP_NORM = 1
# An attack whose first seed ends further than this above an entry's worst case gets no more seeds.
NEAR = 0.1


def entrants_of(name: str) -> list[Entrant]:
    registry.load_built_ins()
    clipped = [Entrant.parse(rule, CLIP_NORM) for rule in [*COMBINATIONS, "geometric_median"]]
    plain = map(Entrant.parse, [*COMBINATIONS, "bucketing+median", *registry.aggregator.built_ins])
    by_label = {entrant.label: entrant for entrant in [*clipped, *plain]}
    if name == QUICK:
        return list(by_label.values())
    leading = [entry.rule for entry in leaderboard.entries(QUICK) if has_a_place(entry)][:LEADING]
    return [by_label[rule] for rule in leading]


def has_a_place(verdict: Verdict) -> bool:
    return verdict.ranked_on == frozen.named(verdict.suite).ranked


def measure(name: str, entrants: list[Entrant], batch: int) -> bool:
    """Audit the entrants, with one launch of Ray for each batch. Returns whether all got a verdict."""
    is_whole = True
    for start in range(0, len(entrants), batch):
        try:
            verdicts = auditing.audit(entrants[start : start + batch], frozen.named(name), OUT)
        except ServiceError as error:
            print(error, file=sys.stderr)
            is_whole = False
            continue
        leaderboard.write(name, {each.rule: each for each in [*leaderboard.entries(name), *verdicts]}.values())
        write_tables()
    return is_whole


# The tables.


def write_tables() -> None:
    page = PAGE.read_text(encoding="utf-8")
    for name in (QUICK, STANDARD):
        old = re.search(rf"^### `{name}`\n\n(.*?)\n^#", page, re.MULTILINE | re.DOTALL)
        assert old, f"{PAGE} has no heading for {name}."
        page = page[: old.start(1)] + section(name) + page[old.end(1) :]
    PAGE.write_text(page, encoding="utf-8")


def section(name: str) -> str:
    verdicts = leaderboard.entries(name)
    if not verdicts:
        return "No entry has been measured yet.\n"
    measured = {verdict.rule for verdict in verdicts}
    missing = ", ".join(f"`{entrant.label}`" for entrant in entrants_of(name) if entrant.label not in measured)
    return table(verdicts) + (f"\nThese entries have not been measured yet: {missing}.\n" if missing else "")


def table(verdicts: list[Verdict]) -> str:
    """`verdicts` have the best worst case first. Training alone stands among them by its lowest accuracy."""
    audit = frozen.named(verdicts[0].suite)
    placed = [verdict for verdict in verdicts if has_a_place(verdict)]
    rows = [row_of(verdict, leaderboard.placing(verdict, placed).places) for verdict in placed]
    if placed:
        solo = {name: result.solo for verdict in placed for name, result in verdict.results.items() if result.solo}
        lowest = min((solo[name] for name in audit.ranked), key=fmean)
        columns = [percent(fmean(solo[name])) if name in solo else "" for name in audit.settings]
        above = sum(verdict.worst_case >= fmean(lowest) for verdict in placed)
        rows.insert(above, ["", "**Training alone** (`solo`)", with_interval(lowest), "", "", *columns, ""])
    rows += [row_of(verdict, "") for verdict in verdicts if not has_a_place(verdict)]
    settings = [name.replace("_", " ").capitalize() for name in audit.settings]
    head = ["Place", "Rule", "Worst case", "Worst attack", "Clean", *settings, "Flags"]
    alignment = ["---", "---", "---:", "---", "---:", *["---:"] * len(settings), "---"]
    return "".join(f"| {' | '.join(line)} |\n" for line in [head, alignment, *rows])


def row_of(verdict: Verdict, places: str) -> list[str]:
    worst = with_interval(verdict.results[verdict.worst_setting].scores[verdict.worst_attack])
    columns = [cell_of(verdict.results.get(name)) for name in frozen.named(verdict.suite).settings]
    flags = ", ".join(verdict.flags)
    return [places, f"`{verdict.rule}`", worst, verdict.worst_attack, percent(verdict.clean), *columns, flags]


def cell_of(result: Result | None) -> str:
    if result is None:
        return "cannot run"
    if backdoor := result.worst_backdoor:
        return percent(fmean(result.backdoor_success[backdoor]))
    return percent(result.worst_case)


# The attacks outside the suite.


def try_every_attack(name: str, entrants: list[Entrant]) -> None:
    """Print how far below each entry's worst case any shipped attack takes its chosen candidates."""
    audit, by_rule = frozen.named(name), {verdict.rule: verdict for verdict in leaderboard.entries(name)}
    shipped, methods, worst_cases = shipped_attacks(), {}, {}
    for entrant in entrants:
        if verdict := by_rule.get(entrant.label):
            for setting in verdict.ranked_on:
                label, _ = frozen.method_labels(entrant.label, setting)
                methods[label] = audit.settings[setting].trial | entrant.settings | verdict.results[setting].chosen
                worst_cases[label] = verdict.worst_case

    attacks = {label: [each for each in shipped if fits(audit, method, each)] for label, method in methods.items()}
    first = accuracies(audit, methods, attacks, audit.seeds[:1])
    near = {label: [each for each, score in first[label] if score < worst_cases[label] + NEAR] for label in first}
    scores = accuracies(audit, methods, near, audit.seeds)
    for label, worst_case in worst_cases.items():
        beating = [(attack, worst_case - score) for attack, score in scores.get(label, []) if score < worst_case]
        found = ", ".join(f"{spelt(attack)} by {percent(gap)} points" for attack, gap in beating)
        print(f"{label}: the worst case of {percent(worst_case)} is beaten by {found or 'no attack'}.")


def shipped_attacks() -> list[Any]:
    """Each built-in attack as it comes, and the variants that the survey and the suites have."""
    survey = spec.load(ROOT / "sweeps" / "attack_survey.yaml").axes["attack"]
    members = [attack for suite in monna.SUITES.values() for attack in suite]
    bare = [name for name in registry.attack.built_ins if name != "none"]
    return list({spelt(attack): attack for attack in [*bare, *survey, *members]}.values())


def fits(audit: frozen.Audit, method: dict[str, Any], attack: Any) -> bool:
    """An attack may need a graph, or an option that has no default."""
    settings = {key: value for key, value in method.items() if "." not in key}
    try:
        monna.Trial(**audit.trial | settings, attack=attack).check()
    except monna.SettingError:
        return False
    return True


def accuracies(
    audit: frozen.Audit, methods: dict[str, dict[str, Any]], attacks: dict[str, list[Any]], seeds: list[int]
) -> dict[str, list[tuple[Any, float]]]:
    """Train each method under its attacks, and return their means over the seeds. The audit's own trials are reused."""
    runs = {f"{label}, {spelt(attack)}": (label, attack) for label in attacks for attack in attacks[label]}
    if not runs:
        return {}
    content = {
        "name": f"audit {audit.name}",
        "trial": audit.trial,
        "methods": {run: methods[label] | {"attack": attack} for run, (label, attack) in runs.items()},
        "grid": {"seed": seeds},
        "checkpoint": {"keep": "none"},
    }
    judge = auditing.train(content, f"every-attack-{audit.name}", OUT)
    means: dict[str, list[tuple[Any, float]]] = {label: [] for label in attacks}
    for run, (label, attack) in runs.items():
        means[label].append((attack, fmean(judge.accuracies(run))))
    return means


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("audits", nargs="*", metavar="AUDIT", help=f"{QUICK} or {STANDARD}; by default both")
    parser.add_argument("--only", nargs="+", metavar="ENTRY", help="these entries, as the table spells them")
    parser.add_argument("--missing", action="store_true", help="only the entries that have no record yet")
    parser.add_argument("--batch", type=int, default=6, metavar="N", help="how many entries share a launch")
    parser.add_argument("--every-attack", action="store_true", help="check the records against all shipped attacks")
    arguments = parser.parse_args()
    everyone = {entrant.label: entrant for entrant in entrants_of(QUICK)}
    if unknown := ({*arguments.audits} - {QUICK, STANDARD}) | ({*(arguments.only or [])} - everyone.keys()):
        parser.error(f"the leaderboard has no {', '.join(sorted(unknown))}.")

    is_whole = True
    for name in arguments.audits or [QUICK, STANDARD]:
        entrants = [everyone[label] for label in arguments.only] if arguments.only else entrants_of(name)
        if arguments.every_attack:
            try_every_attack(name, entrants)
            continue
        recorded = {verdict.rule for verdict in leaderboard.entries(name)} if arguments.missing else set()
        is_whole &= measure(name, [each for each in entrants if each.label not in recorded], arguments.batch)
    write_tables()
    return 0 if is_whole else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Interrupted as interrupted:
        print(interrupted, file=sys.stderr)
        sys.exit(interrupted.exit_code)
