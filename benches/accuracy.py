"""How many handoffs swarm links rightly in simulated teams, beside two simple rules."""

import argparse
import itertools
import json
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from common import argument_parser, markdown_table, progress, run
from scoring import Links, Score, Truth, by_text_alone, by_time_alone

HARD_CASES = [
    "identical",
    "resend",
    "outlives",
    "trimmed",
    "prefixed",
    "cut",
    "masked",
    "person",
    "message-agent",
    "clock-skew",
    "missing-spans",
    "lost-tail",
]
UNNAMED_TOOLS = ["template", "queue", "decoy"]
MIXED = [f"--case={case}" for case in HARD_CASES]
# The simulator's options for each row of the table.
ROWS = {
    "plain": [],
    **{case: [f"--case={case}"] for case in [*HARD_CASES, *UNNAMED_TOOLS, "no-text"]},
    "mixed": MIXED,
    "mixed-no-text": [*MIXED, "--case=no-text"],
    "mixed-tokens": [*MIXED, "--tokens"],
}
# Bots, and requests at once.
TEAMS = [(2, 10), (3, 100), (12, 40), (50, 100)]
SHAPES = ["gen-ai", "openinference"]
HANDOFFS = "SELECT call_span_id, to_turn_id, link, evidence FROM handoffs"


@dataclass
class Trial:
    truth: Truth
    handoffs: dict[str, dict[str, str]]
    """swarm's rows, by call span id."""

    def links(self) -> Links:
        rows = self.handoffs.items()
        return {call: row["to_turn_id"] for call, row in rows if row.get("to_turn_id")}


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--requests", type=int, default=100, help="for each team")
    parser.add_argument("--show", nargs="+", choices=["wrong", "missed"], default=[])
    options = parser.parse_args()

    header = ["Case", "Links", "Precision", "Recall", "Whole trees", "Wrong links"]
    rows = [measure_row(row, options) for row in options.rows]
    print(markdown_table([*header, "Time alone", "Text alone"], rows))
    print("\nThe last two columns give precision / recall / whole trees.")


def measure_row(row: str, options: argparse.Namespace) -> list[str]:
    progress(row)
    ours, by_time, by_text = Score(), Score(), Score()
    wrong_kinds = Counter[str]()
    for seed, shape, (bots, concurrency) in itertools.product(options.seeds, options.shapes, TEAMS):
        team = [f"--seed={seed}", f"--shape={shape}", f"--bots={bots}"]
        team += [f"--concurrency={concurrency}", f"--requests={options.requests}", *ROWS[row]]
        trial = run_trial(team, options)
        truth, links = trial.truth, trial.links()
        ours.add(truth, links)
        by_time.add(truth, by_time_alone(truth))
        by_text.add(truth, by_text_alone(truth))
        mistakes = {"wrong": truth.wrong(links), "missed": truth.missed(links)}
        wrong_kinds.update(trial.handoffs[call]["link"] for call in mistakes["wrong"])
        for kind in options.show:
            if mistakes[kind]:
                progress(f"\n{kind} in: simulate OUT team {' '.join(team)}")
            for call in sorted(mistakes[kind]):
                progress(describe(trial, call))
    wrong = ", ".join(f"{count} {kind}" for kind, count in wrong_kinds.most_common()) or "0"
    baselines = [" / ".join(score.percentages()) for score in (by_time, by_text)]
    return [row, f"{ours.linkable:,}", *ours.percentages(), wrong, *baselines]


def run_trial(team: list[str], options: argparse.Namespace) -> Trial:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run(folder, options.simulate, ".", "team", *team)
        run(folder, options.swarm, "import", "--data=store", "requests")
        rows = run(folder, options.swarm, "sql", "--data=store", "--format=json", HANDOFFS)
        truth = Truth.read(folder / "truth.json")
    return Trial(truth, {row["call_span_id"]: row for row in json.loads(rows)})


def describe(trial: Trial, call_span_id: str) -> str:
    row = trial.handoffs.get(call_span_id, {})
    lines = [f"{call_span_id}  link {row.get('link')}: {row.get('evidence')}"]
    call = trial.truth.calls.get(call_span_id)
    if call is None:
        return f"{lines[0]}\n  no such call was sent"
    seconds = (call.end_ns - call.start_ns) / 1e9
    lines.append(
        f"  call   to {call.to_bot}, {seconds:.3f} s, case {call.case}, {call.message!r:.90}"
    )
    for label, span_id in [("true  ", call.to_turn_id), ("chosen", row.get("to_turn_id"))]:
        turn = trial.truth.turn_of_span.get(span_id or "")
        if turn is None:
            lines.append(f"  {label} {span_id}")
            continue
        start, end = (turn.start_ns - call.start_ns) / 1e9, (turn.end_ns - call.end_ns) / 1e9
        lost = ", turn span lost" if turn.is_lost else ""
        lines.append(
            f"  {label} {turn.turn_id} {turn.bot}, start {start:+.3f} s, end {end:+.3f} s{lost}, "
            f"{turn.message!r:.90}"
        )
    return "\n".join(lines)


if __name__ == "__main__":
    main()
