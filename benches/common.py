"""What the benchmarks need: the two binaries, and a table."""

import argparse
import resource
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

TARGET = Path(__file__).resolve().parent.parent / "target"


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--swarm", type=program, default=str(TARGET / "release/swarm"))
    parser.add_argument("--simulate", type=program, default=str(TARGET / "release/simulate"))
    return parser


def program(text: str) -> Path:
    path = Path(text).resolve()
    if not path.is_file():
        raise argparse.ArgumentTypeError(
            f"{path} does not exist\nhint: cargo build --release --workspace"
        )
    return path


def clean_environment(home: Path) -> dict[str, str]:
    """Keeps the user's settings out of a program, so that its defaults are what is measured."""
    return {"HOME": str(home)}


def run(folder: Path, *command: object) -> str:
    """Runs a command in `folder` and returns what it printed."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words,
        cwd=folder,
        env=clean_environment(folder),
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(words)} failed:\n{done.stderr}")
    return done.stdout


def cpu_seconds_of(folder: Path, *command: object) -> float:
    """Runs a command in `folder` and returns the CPU time that it took."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run(folder, *command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def progress(text: str) -> None:
    print(text, file=sys.stderr)


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---"] + ["--:"] * (len(header) - 1)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])
