// Calls the service with the session's cookie.

export class Problem extends Error {
  constructor(status, body) {
    super(body.detail ?? `the service answered ${status}`);
    this.status = status;
    this.body = body;
  }
}

/** Resolves to the response, or throws a Problem. A visitor whose session has ended is sent to sign in. */
export async function request(url, options = {}) {
  const response = await fetch(url, options).catch(() => {
    throw new Problem(0, { detail: "the service cannot be reached" });
  });
  if (response.ok) return response;
  if (response.status === 401 && location.pathname !== "/login") {
    location.assign(`/login?${new URLSearchParams({ next: location.pathname + location.search })}${location.hash}`);
  }
  throw new Problem(response.status, await response.json().catch(() => ({})));
}

/** `path` is below /api/v1. Resolves to the answer's JSON, or to null if it has no body. */
export async function api(method, path, body) {
  const sent = body === undefined ? {} : { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  const text = await (await request(`/api/v1${path}`, { method, ...sent })).text();
  return text ? JSON.parse(text) : null;
}
