// Makes tool calls with the official TypeScript client, and prints what it got: mcp_calls.cjs MODE CALLS
const { Client, StreamableHTTPClientTransport } = require("@modelcontextprotocol/client");

async function main(mode, calls) {
  const headers = { Authorization: `Bearer ${process.env.SANDGATE_TOKEN}`, "X-Session-ID": process.env.SESSION };
  const url = new URL(`${process.env.SANDGATE_SERVER}/mcp`);
  const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode } });
  await client.connect(new StreamableHTTPClientTransport(url, { requestInit: { headers } }));
  const tools = (await client.listTools()).tools.map((tool) => tool.name);
  const texts = [];
  for (const [name, args] of calls) {
    texts.push((await client.callTool({ name, arguments: args })).content[0].text);
  }
  console.log(JSON.stringify({ version: client.getNegotiatedProtocolVersion(), tools, texts }));
  await client.close();
}

main(process.argv[2], JSON.parse(process.argv[3]));
