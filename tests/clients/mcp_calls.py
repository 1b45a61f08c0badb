"""Makes tool calls with the official Python client, and prints what it got: mcp_calls.py MODE CALLS"""

import asyncio
import json
import os
import sys

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client


async def main(mode: str, calls: list[tuple[str, dict[str, object]]]) -> None:
    headers = {"Authorization": f"Bearer {os.environ['SANDGATE_TOKEN']}", "X-Session-ID": os.environ["SESSION"]}
    async with httpx2.AsyncClient(headers=headers, timeout=120) as http:
        transport = streamable_http_client(f"{os.environ['SANDGATE_SERVER']}/mcp", http_client=http)
        async with Client(transport, mode=mode) as client:
            tools = [tool.name for tool in (await client.list_tools()).tools]
            results = [await client.call_tool(name, arguments) for name, arguments in calls]
            texts = [result.content[0].text for result in results]
            print(json.dumps({"version": client.protocol_version, "tools": tools, "texts": texts}))


asyncio.run(main(sys.argv[1], json.loads(sys.argv[2])))
