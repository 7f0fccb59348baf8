#!/usr/bin/env node
// Run a command under Tenure, and judge it by its record instead of its output.
//
//     node examples/harness.mjs sh -c 'sleep 600 & exit 3'

import { session } from "tenure";

// The session ends even if this script is killed.
const s = await session("harness");
const result = await s.run(process.argv.slice(2), { timeout: "10m", onOutput: (text) => process.stdout.write(text) });
await s.end();

console.log(`outcome: ${result.outcome}`);
for (const leftover of result.record.cleanup?.ended ?? []) console.log(`ended a leftover: ${leftover.command}`);
process.exitCode = result.ok ? 0 : 1;
