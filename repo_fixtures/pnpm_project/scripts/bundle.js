// What the build and the deploy agree on.
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";

export const NAME = "backoff.mjs";
export const PATH = `dist/${NAME}`;

export function fingerprint(path) {
  return `sha256:${createHash("sha256").update(readFileSync(path)).digest("hex")}`;
}
