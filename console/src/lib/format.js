const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @type {Intl.DateTimeFormatOptions} */
const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const MINUTE = new Intl.DateTimeFormat("en", CLOCK);
const SECOND = new Intl.DateTimeFormat("en", { ...CLOCK, second: "2-digit" });
const DAY = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });
const DATE = new Intl.DateTimeFormat("en", { dateStyle: "medium" });

/** @type {(value: number) => string} */
export const number = (value) => WHOLE.format(value);

/** @type {(value: number) => string} */
export const compact = (value) => (value < 10_000 ? number(value) : COMPACT.format(value));

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @type {(usd: number) => string} */
export const money = (usd) => `$${usd.toFixed(usd > 0 && usd < 0.01 ? 4 : 2)}`;

/** @type {(word: string) => string} */
export const spaced = (word) => word.replaceAll("_", " ");

/** @type {(time: string | number) => string} */
export const minute = (time) => MINUTE.format(new Date(time));

/** @type {(time: string | number) => string} */
export const day = (time) => DAY.format(new Date(time));

/** @type {(time: string | number) => string} */
export const date = (time) => DATE.format(new Date(time));

/** @type {(time: string | number) => boolean} */
export const isToday = (time) => date(time) === date(Date.now());

/**
 * With the day, unless that is today.
 * @param {string | number} time
 */
export function moment(time) {
  const clock = SECOND.format(new Date(time));
  return isToday(time) ? clock : `${day(time)}, ${clock}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 10) return `${Number(seconds.toFixed(1))} s`;
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 2 * 3600) return `${Math.round(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.round(seconds / 3600)} h`;
  return `${number(seconds / 86_400)} days`;
}

/** @param {number} bytes */
export function size(bytes) {
  if (bytes < 1024) return counted(bytes, "byte");
  const [unit, name] = bytes < 1024 ** 2 ? [1024, "KiB"] : [1024 ** 2, "MiB"];
  return `${Number((bytes / unit).toFixed(1))} ${name}`;
}

/** @type {(values: number[]) => number} */
export const sum = (values) => values.reduce((total, value) => total + value, 0);

/** @type {(...parts: unknown[]) => string} */
export const dotted = (...parts) => parts.filter(Boolean).join(" · ");
