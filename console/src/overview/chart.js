/** @import { Class, Traffic } from "../types.js" */
import { useLayoutEffect, useRef, useState } from "../../vendor/hooks.js";
import uPlot from "../../vendor/uplot.js";
import { compact, counted, day, dotted, minute, number, sum } from "../lib/format.js";
import { html } from "../lib/html.js";
import { link } from "../lib/location.js";
import { useShared } from "../lib/shared.js";
import { theme } from "../lib/theme.js";

/**
 * From the top of a bar down. Each is drawn from the axis, and the next paints over its lower part.
 * @type {Class[]}
 */
const STACK = ["failed", "refused", "skipped", "ok"];
const HEIGHT = 190;

/** @param {{traffic: Traffic, words: string}} props */
export function Chart({ traffic, words }) {
  const frame = useRef(/** @type {HTMLElement | null} */ (null));
  const plot = useRef(/** @type {uPlot | null} */ (null));
  const [bucket, setBucket] = useState(/** @type {number | null} */ (null));
  const themeName = useShared(theme);

  useLayoutEffect(() => {
    const element = /** @type {HTMLElement} */ (frame.current);
    const chart = new uPlot(optionsFor(element, setBucket), stacked(traffic), element);
    const observer = new ResizeObserver(() => chart.setSize({ width: element.clientWidth, height: HEIGHT }));
    observer.observe(element);
    plot.current = chart;
    return () => {
      observer.disconnect();
      chart.destroy();
    };
  }, [themeName]);
  useLayoutEffect(() => plot.current?.setData(stacked(traffic)), [traffic]);

  function showBucket() {
    if (bucket === null) return;
    const [since, until] = [bucket, bucket + 1].map((index) =>
      new Date(startOf(traffic, index)).toISOString(),
    );
    location.hash = link("/history", { since, until });
  }

  const total = sum(STACK.flatMap((name) => traffic[name])) - traffic.failed_runs;
  const runs = traffic.failed_runs > 0 ? ` and ${counted(traffic.failed_runs, "failed run")}` : "";
  const summary = `${total === 0 ? "No requests" : counted(total, "request")}${runs} in ${words}`;
  return html`
    <div class="chart" ref=${frame} role="img" aria-label="A chart of ${summary}" onClick=${showBucket} />
    <p class="caption">${bucket === null ? summary : describe(traffic, bucket)}</p>
  `;
}

/** @type {(traffic: Traffic, bucket: number) => number} */
const startOf = ({ start, step }, bucket) => (start + bucket * step) * 1000;

/**
 * @param {Traffic} traffic
 * @param {number} bucket
 */
function describe(traffic, bucket) {
  const [from, to] = [startOf(traffic, bucket), startOf(traffic, bucket + 1)];
  const counts = STACK.toReversed().map((name) => `${number(traffic[name][bucket] ?? 0)} ${name}`);
  return dotted(`${day(from)}, ${minute(from)} to ${minute(to)}`, ...counts);
}

/**
 * @param {Traffic} traffic
 * @returns {uPlot.AlignedData}
 */
function stacked(traffic) {
  const middles = traffic.ok.map((_, bucket) => traffic.start + (bucket + 0.5) * traffic.step);
  const tops = STACK.map((_, level) =>
    middles.map((_, bucket) => sum(STACK.slice(level).map((name) => traffic[name][bucket] ?? 0))),
  );
  return [middles, ...tops];
}

/**
 * @param {HTMLElement} element
 * @param {(bucket: number | null) => void} onPoint
 * @returns {uPlot.Options}
 */
function optionsFor(element, onPoint) {
  // A canvas cannot read CSS variables, so the element resolves each for it.
  function colour(/** @type {string} */ name) {
    element.style.color = `var(--${name})`;
    return getComputedStyle(element).color;
  }
  const axis = {
    stroke: colour("muted"),
    font: `12px ${getComputedStyle(element).fontFamily}`,
    ticks: { show: false },
  };
  const paths = uPlot.paths.bars?.({ size: [0.72, 40] });
  const wholeNumbers = [0, 1, 2, 3, 4, 5, 6, 7, 8].flatMap((power) =>
    [1, 2, 5].map((step) => step * 10 ** power),
  );
  return {
    width: element.clientWidth,
    height: HEIGHT,
    padding: [10, 20, 0, 0],
    legend: { show: false },
    cursor: { y: false, points: { show: false }, drag: { x: false, y: false } },
    hooks: { setCursor: [({ cursor }) => onPoint(cursor.idx ?? null)] },
    scales: {
      x: { range: (_, first, last) => [first - (last - first) / 80, last + (last - first) / 80] },
      y: { range: (_, __, highest) => [0, Math.max(4, highest * 1.05)] },
    },
    axes: [
      { ...axis, size: 28, space: 70, grid: { show: false }, values: (_, times) => times.map(timeLabel) },
      {
        ...axis,
        size: 44,
        incrs: wholeNumbers,
        grid: { stroke: colour("line"), width: 1 },
        values: (_, counts) => counts.map(compact),
      },
    ],
    series: [
      {},
      ...STACK.map((name) => ({ paths, width: 0, fill: colour(`${name}-mark`), points: { show: false } })),
    ],
  };
}

/** @param {number} seconds */
function timeLabel(seconds) {
  const clock = minute(seconds * 1000);
  return clock === "00:00" ? day(seconds * 1000) : clock;
}
