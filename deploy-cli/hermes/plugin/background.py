"""Keeps the result of a subagent or of a background command in the request that started it.

Hermes delivers such a result as a new message, which would otherwise have new limits and budgets.
"""

import re

from .scope import Turn

REMEMBERED_JOBS = 4096
JOB_ID = re.compile(r"\b(?:deleg|proc)_[0-9a-f]{8,}\b")
TOOLS_THAT_START_JOBS = ("delegate_task", "terminal", "message_agent")
RESULT_OPENINGS = ("[ASYNC DELEGATION", "[IMPORTANT:")

turns_by_job: dict[str, Turn] = {}


def note_jobs(tool_name: str, result: object, turn: Turn | None) -> None:
    if turn and tool_name in TOOLS_THAT_START_JOBS:
        for job in JOB_ID.findall(str(result)):
            turns_by_job.setdefault(job, turn.outermost())
        for oldest in list(turns_by_job)[:-REMEMBERED_JOBS]:
            turns_by_job.pop(oldest, None)


def turn_that_started(message: object, latest_in_session: Turn | None) -> Turn | None:
    """The turn whose job a message reports on. A quick job may end before it has been noted."""
    if not (isinstance(message, str) and message.startswith(RESULT_OPENINGS)):
        return None
    job = JOB_ID.search(message)
    return turns_by_job.get(job[0], latest_in_session) if job else None
