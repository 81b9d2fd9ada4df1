// The official SDK as a client: node mcp_client.cjs SERVER CALLS, both in JSON. Prints what it got.
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");

async function main(server, calls) {
  const client = new Client({ name: "test", version: "1" });
  const errors = [];
  client.onerror = (error) => errors.push(String(error));
  await client.connect(new StdioClientTransport(server));
  await client.ping();
  const { tools } = await client.listTools();
  const results = [];
  for (const { timeout, ...call } of calls)
    results.push(await client.callTool(call, undefined, { timeout }).catch(String));
  await client.close();
  console.log(JSON.stringify({ tools, results, errors }));
}

main(...process.argv.slice(2).map((text) => JSON.parse(text)));
