// The official SDK as a client: node mcp_client.cjs JOB, in JSON. Prints what it got.
// The job's revision is one to pin, "auto" to probe, or "v1" for the SDK's first line.
async function main({ server, revision, calls, connections }) {
  const sdk = revision === "v1" ? "@modelcontextprotocol/sdk/client" : "@modelcontextprotocol/client";
  const { Client } = require(revision === "v1" ? `${sdk}/index.js` : sdk);
  const { StdioClientTransport } = require(revision === "v1" ? `${sdk}/stdio.js` : `${sdk}/stdio`);
  const options = {
    v1: {},
    auto: { versionNegotiation: { mode: "auto" } },
    "2026-07-28": { versionNegotiation: { mode: { pin: revision } } },
  }[revision] ?? { supportedProtocolVersions: [revision] };

  const got = { results: [], errors: [], progress: 0 };
  for (let count = 0; count < connections; count++) {
    const client = new Client({ name: "test", version: "1" }, options);
    client.onerror = (error) => got.errors.push(String(error));
    await client.connect(new StdioClientTransport(server));
    got.revision = client.getNegotiatedProtocolVersion?.();
    got.tools = (await client.listTools()).tools.map((tool) => tool.name);
    for (const { timeout, ...call } of calls) {
      // The SDK gives up after 60 s without progress.
      const how = { timeout, resetTimeoutOnProgress: true, onprogress: () => got.progress++ };
      const result = revision === "v1" ? client.callTool(call, undefined, how) : client.callTool(call, how);
      got.results.push(await result.catch(String));
    }
    await client.close();
  }
  console.log(JSON.stringify(got));
}

main(JSON.parse(process.argv[2]));
