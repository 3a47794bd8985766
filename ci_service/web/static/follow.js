// Follows a run while its page is open.

import { api } from "./api.js";
import { coalesced } from "./dom.js";

/**
 * `onState` gets the run as the API gives it, at first and after each change. `onLog` is told that there is more output.
 * Following ends with the run: call `resume()` after restarting it, and `stop()` to leave early.
 */
export function followRun(id, { onState, onLog }) {
  let source = null;
  let stopped = false;
  const refresh = coalesced(async () => {
    const run = await api("GET", `/runs/${id}`);
    if (!stopped) await onState(run);
  }, 100);

  function resume() {
    source?.close();
    // A browser opens only six connections to a host, so a tab that nobody sees holds none.
    if (stopped || document.hidden) return;
    source = new EventSource(`/runs/${id}/changes`);
    source.onmessage = ({ data }) => {
      if (data.includes("end")) source.close();
      if (data.includes("log")) onLog?.();
      if (data.includes("state")) refresh();
    };
    // The browser gives up after an error status, such as a proxy's while the service restarts.
    source.onerror = ({ target }) => {
      if (target.readyState !== EventSource.CLOSED) return;
      api("GET", `/runs/${id}`).then(retry, (error) => (error.status >= 400 && error.status < 500 ? refresh() : retry()));
    };
  }

  function retry() {
    setTimeout(resume, 2000);
  }

  function stop() {
    stopped = true;
    source?.close();
    document.removeEventListener("visibilitychange", resume);
  }

  document.addEventListener("visibilitychange", resume);
  resume();
  return { resume, stop };
}
