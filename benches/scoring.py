"""Judges links against the simulator's truth, and makes the two baselines' links."""

import json
from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self, TypeVar

Links = dict[str, str]
"""The receiving turn's id, by call span id."""


@dataclass
class Turn:
    turn_id: str
    bot: str
    start_ns: int
    end_ns: int
    message: str | None
    is_lost: bool
    span_ids: list[str]


@dataclass
class Call:
    call_span_id: str
    tree_id: str
    to_turn_id: str | None
    to_bot: str
    start_ns: int
    end_ns: int
    message: str | None
    case: str | None


Record = TypeVar("Record", Turn, Call)


def record(kind: type[Record], values: dict[str, Any]) -> Record:
    return kind(**{field.name: values[field.name] for field in fields(kind)})


class Truth:
    def __init__(self, turns: list[Turn], calls: list[Call]) -> None:
        self.calls = {call.call_span_id: call for call in calls}
        self.seen_turns = [turn for turn in turns if not turn.is_lost]
        # A turn whose own span is lost may go by the id of any of its spans.
        self.turn_of_span = {span_id: turn for turn in turns for span_id in turn.span_ids}
        seen = {turn.turn_id for turn in self.seen_turns}
        self.linkable = {call.call_span_id for call in calls if call.to_turn_id in seen}

    @classmethod
    def read(cls, path: Path) -> Self:
        truth = json.loads(path.read_text(encoding="utf-8"))
        turns = [record(Turn, turn) for turn in truth["turns"]]
        return cls(turns, [record(Call, call) for call in truth["handoffs"]])

    def wrong(self, links: Links) -> set[str]:
        return {call for call, turn in links.items() if not self._is_right(call, turn)}

    def missed(self, links: Links) -> set[str]:
        return self.linkable - links.keys()

    def _is_right(self, call_span_id: str, turn_id: str) -> bool:
        call, turn = self.calls.get(call_span_id), self.turn_of_span.get(turn_id)
        if call is None or turn is None:
            return False
        return call.to_turn_id == (turn.turn_id if turn.is_lost else turn_id)


@dataclass
class Score:
    made: int = 0
    right: int = 0
    linkable: int = 0
    found: int = 0
    trees: int = 0
    whole_trees: int = 0

    def add(self, truth: Truth, links: Links) -> None:
        wrong = truth.wrong(links)
        mistaken = wrong | truth.missed(links)
        trees = {call.tree_id for call in truth.calls.values()}
        broken = {call.tree_id for key, call in truth.calls.items() if key in mistaken}
        self.made += len(links)
        self.right += len(links) - len(wrong)
        self.linkable += len(truth.linkable)
        self.found += len(truth.linkable - mistaken)
        self.trees += len(trees)
        self.whole_trees += len(trees - broken)

    def percentages(self) -> list[str]:
        """Precision, recall and whole trees, rounded down so that only a perfect score is 100."""
        ratios = (
            (self.right, self.made),
            (self.found, self.linkable),
            (self.whole_trees, self.trees),
        )
        return [f"{10_000 * part // whole / 100:.2f}%" if whole else "-" for part, whole in ratios]


def by_time_alone(truth: Truth) -> Links:
    """Pairs calls one to one with the target's turns inside them, closest end times first."""
    turns = sorted(truth.seen_turns, key=lambda turn: turn.end_ns)
    ends = [turn.end_ns for turn in turns]
    pairs = [
        (call.end_ns - turn.end_ns, call.call_span_id, turn.turn_id)
        for call in truth.calls.values()
        for turn in turns[bisect_left(ends, call.start_ns) : bisect_right(ends, call.end_ns)]
        # The target is one of the call's arguments, so it is unknown when they are.
        if turn.start_ns >= call.start_ns and (call.message is None or turn.bot == call.to_bot)
    ]
    links: Links = {}
    taken = set[str]()
    for _, call_span_id, turn_id in sorted(pairs):
        if call_span_id not in links and turn_id not in taken:
            links[call_span_id] = turn_id
            taken.add(turn_id)
    return links


def by_text_alone(truth: Truth) -> Links:
    """Gives each call the target's first free turn with the same trimmed message."""
    free = defaultdict[tuple[str, str], deque[str]](deque)
    for turn in sorted(truth.seen_turns, key=lambda turn: turn.start_ns):
        if turn.message is not None:
            free[turn.bot, turn.message.strip()].append(turn.turn_id)
    links: Links = {}
    for call in sorted(truth.calls.values(), key=lambda call: call.start_ns):
        if call.message is not None and (turns := free[call.to_bot, call.message.strip()]):
            links[call.call_span_id] = turns.popleft()
    return links
