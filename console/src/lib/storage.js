// A browser may forbid storage. The page then works until it is reloaded.

/** @typedef {"localStorage" | "sessionStorage"} Place */

/**
 * @param {Place} place
 * @param {string} key
 */
export function recall(place, key) {
  try {
    return window[place].getItem(`hermes-guard.${key}`);
  } catch {
    return null;
  }
}

/**
 * @param {Place} place
 * @param {string} key
 * @param {string | null} value
 */
export function remember(place, key, value) {
  try {
    if (value === null) window[place].removeItem(`hermes-guard.${key}`);
    else window[place].setItem(`hermes-guard.${key}`, value);
  } catch {}
}
