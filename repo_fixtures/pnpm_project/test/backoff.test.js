import assert from "node:assert/strict";
import { test } from "node:test";

import { backoff } from "../src/backoff.js";

test("each wait is twice the one before", () => {
  assert.equal(backoff(3).join(" "), "1s 2s 4s");
});

test("no wait is longer than the cap", () => {
  assert.deepEqual(backoff(3, { first: "40s", cap: "1m" }), ["40s", "1m", "1m"]);
});

test("no retries need no waits", () => {
  assert.deepEqual(backoff(0), []);
});

test("bad arguments are refused", () => {
  assert.throws(() => backoff(-1), /whole number/);
  assert.throws(() => backoff(1, { first: "soon" }), /not a positive duration: soon/);
});
