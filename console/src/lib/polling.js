/** @import { ApiError } from "./api.js" */
import { useEffect, useState } from "../../vendor/hooks.js";
import { Shared, useShared } from "./shared.js";

const RETRY_MS = 2000;

/** A slow query, such as a search of a long history, gets at most a fifth of the guard's time. */
const REST_PER_WORK = 4;

const changes = new Shared(0);

/** Has everything on the screen loaded again, now that an action has changed it. */
export function refresh() {
  changes.set(changes.value + 1);
}

/**
 * Loads now, when `inputs` change, and then every so often while the tab is visible.
 * Data outlasts a failed load, unless it was for other inputs.
 *
 * @template T
 * @param {() => Promise<T>} load
 * @param {unknown[]} inputs
 * @param {number | null} everyMs `null` holds what is shown.
 * @returns {{data?: T, error?: ApiError, isOutdated: boolean}}
 */
export function usePolled(load, inputs, everyMs) {
  const key = JSON.stringify(inputs);
  const change = useShared(changes);
  const [last, setLast] = useState(
    /** @type {{key?: string, change?: number, data?: T, error?: any}} */ ({}),
  );

  useEffect(() => {
    if (everyMs === null && last.key === key && last.change === change && !last.error) return;
    const stop = new AbortController();
    const { signal } = stop;

    async function poll() {
      while (!signal.aborted) {
        const started = performance.now();
        const result = await load().then(
          (data) => ({ data, error: undefined }),
          (error) => ({ error }),
        );
        if (signal.aborted) return;
        setLast((before) => ({ key, change, data: before.key === key ? before.data : undefined, ...result }));
        if (result.error) await rest(RETRY_MS, signal);
        else if (everyMs === null) return;
        else await rest(Math.max(everyMs, (performance.now() - started) * REST_PER_WORK), signal);
      }
    }

    poll();
    return () => stop.abort();
  }, [key, change, everyMs]);

  return { data: last.data, error: last.error, isOutdated: last.key !== key };
}

/**
 * Waits that long, and then until the tab is visible.
 * @param {number} ms
 * @param {AbortSignal} signal
 */
async function rest(ms, signal) {
  await new Promise((resolve) => setTimeout(resolve, ms));
  while (document.hidden && !signal.aborted) {
    await new Promise((resolve) => addEventListener("visibilitychange", resolve, { once: true, signal }));
  }
}
