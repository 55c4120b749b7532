import { useLayoutEffect, useState } from "../../vendor/hooks.js";

/**
 * A value that belongs to the whole page.
 * @template T
 */
export class Shared {
  /** @type {Set<() => void>} */
  listeners = new Set();

  /** @param {T} value */
  constructor(value) {
    this.value = value;
  }

  /** @param {T} value */
  set(value) {
    this.value = value;
    for (const listener of this.listeners) listener();
  }
}

/**
 * Its value, and a new render whenever that is set.
 * @template T
 * @param {Shared<T>} shared
 */
export function useShared(shared) {
  const [, renderAgain] = useState({});
  useLayoutEffect(() => {
    const listener = () => renderAgain({});
    shared.listeners.add(listener);
    return () => void shared.listeners.delete(listener);
  }, [shared]);
  return shared.value;
}
