"""Debugs the team of scene.rs over MCP, as an operator's agent would."""

import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

SWARM, STORE = sys.argv[1:]
HOME = {"HOME": str(Path(STORE).parent)}


async def call(session, tool, fails=False, **arguments):
    result = await session.call_tool(tool, arguments)
    assert bool(result.is_error) == fails, result
    return result.content[0].text


async def objects(session, tool, **arguments):
    return [json.loads(line) for line in (await call(session, tool, **arguments)).splitlines()]


async def finds_and_reads(session):
    assert len(await objects(session, "list_trees", since="1h")) == 3
    [found] = await objects(session, "search", text="sign off the report")
    tree = await call(session, "read_tree", id=found["tree_id"])
    for phrase in ["message_teammate → reviewer", "linked by content", "Signed, with one remark."]:
        assert phrase in tree, tree
    assert "\x1b" not in tree

    findings = await objects(session, "findings", bot="reviewer")
    [failure] = [finding for finding in findings if finding["rule"] == "handoff_failed"]
    [span] = await objects(session, "read_span", id=failure["span_id"])
    assert "What would put buyers off?" in span["input"]

    assert "`blocked`" in await call(session, "schema")
    [blocked] = await objects(session, "sql", saved="blocked")
    assert blocked["host"] == "paste.example"


async def is_read_only(session):
    assert all(tool.annotations.read_only_hint for tool in (await session.list_tools()).tools)
    await call(session, "sql", fails=True, query="DELETE FROM spans")
    assert "no tree" in await call(session, "read_span", fails=True, id="' OR true --")


async def is_bounded(session):
    query, offset, numbers = "SELECT value FROM range(10000)", 0, []
    while True:
        page = await call(session, "sql", query=query, offset=offset)
        assert len(page.encode()) < 41_000
        numbers += [int(number) for number in re.findall(r'"value":(\d+)', page)]
        if not (cut := re.search(r"offset=(\d+)]$", page)):
            break
        offset = int(cut[1])
    assert offset > 0 and numbers == list(range(10000))


async def main():
    server = StdioServerParameters(command=SWARM, args=["mcp", "--data", STORE], env=HOME)
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        assert (await session.initialize()).server_info.name == "swarm"
        await finds_and_reads(session)
        await is_read_only(session)
        await is_bounded(session)
        # This waits for as long as another process has the store open.
        command = [SWARM, "store", "--data", STORE]
        await asyncio.to_thread(subprocess.run, command, env=HOME, check=True, timeout=120)


asyncio.run(main())
