import { Shared } from "./shared.js";
import { recall, remember } from "./storage.js";

// For this tab alone. Another tab on this origin may hold the page of whatever had the port before.
export const token = new Shared(recall("sessionStorage", "token"));

/** @param {string} text The console's link, or the token alone. */
export function adoptToken(text) {
  // Encoded, so that whatever was pasted can go in a header, and be refused as any wrong token is.
  const value = encodeURI(text.trim().replace(/^.*#token=/, ""));
  remember("sessionStorage", "token", value);
  token.set(value);
}
