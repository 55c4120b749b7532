/** @import { Status } from "../types.js" */
import { getTraffic } from "../lib/api.js";
import { html } from "../lib/html.js";
import { usePolled } from "../lib/polling.js";
import { Doctor, useExamination } from "./doctor.js";
import { Headline } from "./headline.js";
import { Queues } from "./queues.js";
import { Runs } from "./runs.js";
import { Spending } from "./spending.js";
import { System } from "./system.js";
import { periodOf, TrafficCard } from "./traffic.js";

/** @param {{status: Status, query: URLSearchParams}} props */
export function Overview({ status, query }) {
  const period = periodOf(query);
  const examination = useExamination();
  const load = async () =>
    status.history_enabled ? getTraffic(Date.now() - period.ms, period.buckets) : undefined;
  const { data: traffic, error } = usePolled(load, [period.name, status.history_enabled], 5000);

  return html`
    <${Headline} status=${status} findings=${examination.findings} />
    <${TrafficCard} period=${period} traffic=${traffic} error=${error} isEnabled=${status.history_enabled} />
    <div class="pairs">
      <${Queues} queues=${status.queues} />
      <${Runs} runs=${status.runs} />
      <${Spending} runs=${status.runs} traffic=${traffic} period=${period} />
      <${System} status=${status} />
    </div>
    <${Doctor} examination=${examination} />
  `;
}
