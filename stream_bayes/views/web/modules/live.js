// The dashboard's source of views: the run's server.
import { NO_ZOOM, parametersOf } from "#address";
import { recordsOf } from "#records";

const PATIENCE_MS = 15000;
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function fetched(route, question, signal) {
  const response = await fetch(`${route}?${parametersOf({ ...question, ...NO_ZOOM })}`, { signal });
  if (!response.ok) throw new Error(`the dashboard answered ${response.status}`);
  return response.json();
}

export const liveSource = {
  /** One request at a time, which the server holds until it has news: a slow browser asks less. */
  async follow(question, show, signal) {
    let seen = "";
    while (!signal.aborted) {
      try {
        const either = AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]);
        const { version, view, feed } = await fetched("view", { ...question, seen }, either);
        seen = version;
        show({ feed, connected: true, ...(view && { view }) });
      } catch {
        if (signal.aborted) return;
        show({ connected: false });
        await pause(1000);
      }
      while (document.hidden && seen && !signal.aborted) await pause(250);
    }
  },

  allRows: async (question) => recordsOf(await fetched("rows", question)),
};
