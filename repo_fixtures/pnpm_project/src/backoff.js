import ms from "ms";

const FACTOR = 2;

/**
 * The waits before each of `retries` retries, rounded for display.
 * They start at `first` and double until they reach `cap`.
 */
export function backoff(retries, { first = "1s", cap = "1h" } = {}) {
  if (!Number.isInteger(retries) || retries < 0) {
    throw new RangeError(`retries must be a whole number, not ${retries}`);
  }
  const start = milliseconds(first);
  const longest = milliseconds(cap);
  return Array.from({ length: retries }, (_, n) => ms(Math.min(start * FACTOR ** n, longest)));
}

function milliseconds(duration) {
  const value = ms(duration);
  if (!(value > 0)) {
    throw new RangeError(`not a positive duration: ${duration}`);
  }
  return value;
}
