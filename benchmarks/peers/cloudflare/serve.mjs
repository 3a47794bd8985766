// Starts Miniflare on the platform in worker.mjs: `node serve.mjs SETTINGS.json`.

import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";

const { host, port, home, packages, deployed } = JSON.parse(readFileSync(process.argv[2], "utf8"));
const { Miniflare, convertV4MiniflareOptions } = createRequire(join(packages, "package.json"))("miniflare");

const read = (...parts) => readFileSync(join(...parts), "utf8");
const sources = {
  "worker.mjs": read(import.meta.dirname, "worker.mjs"),
  "dynamic-workflows.mjs": read(packages, "node_modules/@cloudflare/dynamic-workflows/dist/index.js"),
  "deployed.mjs": deployed ?? "",
};
const compatibilityDate = "2026-12-01";

const options = convertV4MiniflareOptions({
  host,
  port,
  cf: false, // or it downloads a sample of `request.cf`
  telemetry: { enabled: false },
  logRequests: false,
  resourcePersistencePath: join(home, "data"),
  name: "platform",
  compatibilityDate,
  modulesRoot: home,
  modules: Object.entries(sources).map(([name, contents]) => ({ type: "ESModule", path: join(home, name), contents })),
  bindings: { DYNAMIC: deployed === null, COMPATIBILITY_DATE: compatibilityDate },
  workerLoaders: { LOADER: {} },
  workflows: { WORKFLOWS: { name: "runs", className: deployed === null ? "Dispatcher" : "TenantWorkflow" } },
});
await new Miniflare({ ...options, enableDevRegistry: false }).ready;
