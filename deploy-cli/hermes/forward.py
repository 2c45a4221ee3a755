"""Carries connections between TCP ports and Unix sockets, for a container with no network.

Usage: forward.py [FROM TO]...   An address is HOST:PORT or a socket's absolute path.
"""

import asyncio
import os
import sys
from asyncio import StreamReader, StreamWriter
from contextlib import closing, suppress
from functools import partial


async def pump(reader: StreamReader, writer: StreamWriter) -> None:
    while chunk := await reader.read(1 << 16):
        writer.write(chunk)
        await writer.drain()
    writer.write_eof()


async def connect(address: str) -> tuple[StreamReader, StreamWriter]:
    if address.startswith("/"):
        return await asyncio.open_unix_connection(address)
    host, port = address.split(":")
    return await asyncio.open_connection(host, port)


async def carry(target: str, from_client: StreamReader, to_client: StreamWriter) -> None:
    # Whichever side fails, closing the other tells it so.
    with suppress(OSError), closing(to_client):
        from_target, to_target = await connect(target)
        with closing(to_target):
            await asyncio.gather(pump(from_client, to_target), pump(from_target, to_client))


async def listen(address: str, target: str) -> None:
    if address.startswith("/"):
        server = await asyncio.start_unix_server(partial(carry, target), address)
        os.chmod(address, 0o666)  # The other end runs as another user.
    else:
        host, port = address.split(":")
        server = await asyncio.start_server(partial(carry, target), host, port)
    await server.serve_forever()


def serve(addresses: list[str]) -> None:
    async def listen_to_all() -> None:
        await asyncio.gather(*map(listen, addresses[::2], addresses[1::2]))

    asyncio.run(listen_to_all())


if __name__ == "__main__":
    serve(sys.argv[1:])
