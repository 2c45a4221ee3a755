"""A workload on disk, with the right answers to the queries."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from common import TARGET, progress, run

CARGO_SOURCES = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo")) / "registry/src"
NAMES = ["lean", "bare", "agent", "hermes", "deployed", "deployed-ended", "frameworks"]


@dataclass
class Dialect:
    """The attributes that the peers' queries name."""

    tool: str
    tokens: tuple[str, str]
    prompt_prefix: str


GEN_AI = Dialect(
    "gen_ai.tool.name",
    ("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"),
    "gen_ai.input.messages",
)
OPENINFERENCE = Dialect(
    "tool.name", ("llm.token_count.prompt", "llm.token_count.completion"), "llm.input_messages."
)


@dataclass
class Tree:
    """No peer follows a handoff, so the peers are told which traces make up the tree."""

    tree_id: str
    trace_ids: list[str]
    turn_ids: list[str]
    spans: int


@dataclass
class Workload:
    name: str
    requests: list[Path]
    spans: int
    tokens_by_bot: dict[str, int]
    p95_ms_by_tool: dict[str, float]
    filter: list[str]
    """An attribute's key and value."""
    spans_in_filter: int
    trees: list[Tree]
    needle: str
    needle_tree_ids: list[str]
    needle_trace_ids: list[str]

    @classmethod
    def make(cls, name: str, scale: float, seed: int, simulate: Path, text: list[Path]) -> Self:
        """Reuses the files of the last run of this workload, if they were made the same way."""
        folder = TARGET / "bench-workloads" / name
        command = [simulate, ".", "workload", name, f"--scale={scale}", f"--seed={seed}"]
        command += [f"--text={path.resolve()}" for path in text]
        recipe, recipe_file = repr([command, simulate.stat().st_mtime]), folder / "recipe"
        if not recipe_file.exists() or recipe_file.read_text() != recipe:
            progress(f"{name}: simulating")
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            run(folder, *command)
            recipe_file.write_text(recipe)
        answers = json.loads((folder / "answers.json").read_text())
        answers["trees"] = [Tree(**tree) for tree in answers["trees"]]
        return cls(name, sorted((folder / "requests").iterdir()), **answers)

    @property
    def has_text(self) -> bool:
        return self.name not in ("lean", "bare")

    @property
    def dialects(self) -> list[Dialect]:
        others = {"hermes": [OPENINFERENCE], "frameworks": [GEN_AI, OPENINFERENCE]}
        return others.get(self.name, [GEN_AI])
