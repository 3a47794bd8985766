// Try the bundle, then release it into ~/releases with a signature.
import { createHmac } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

import { NAME, PATH, fingerprint } from "./bundle.js";

function fail(reason) {
  console.error(`cannot deploy: ${reason}`);
  process.exit(1);
}

const key = process.env.DEPLOY_KEY;
if (!key) fail("DEPLOY_KEY is not set");
if (!existsSync(PATH)) fail(`${PATH} is missing; run the build first`);

const { backoff } = await import(pathToFileURL(PATH));
const [wait] = backoff(1, { first: "120 seconds" });
if (wait !== "2m") fail(`the bundle answered ${wait} instead of 2m`);

const folder = join(homedir(), "releases", "backoff");
const released = join(folder, NAME);
const content = readFileSync(PATH);
mkdirSync(folder, { recursive: true });
writeFileSync(released, content);
writeFileSync(`${released}.sig`, `${createHmac("sha256", key).update(content).digest("hex")}\n`);
console.log(`deployed ${NAME} ${fingerprint(released)}`);
