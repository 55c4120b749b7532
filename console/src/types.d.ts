// The guard's replies, as far as the page reads them. Times are RFC 3339 unless they say otherwise.

export type Class = "ok" | "skipped" | "refused" | "failed";
export type Step = "request" | "call" | "tls" | "attempt" | "parked" | "run" | "callback" | "operator";

export interface Status {
  version: string;
  addresses: { public: string[] };
  concerns: Concern[];
  hermes_up: boolean;
  hermes_starting: boolean;
  hermes_api_up: boolean | null;
  hermes_home_errors: string[];
  history_enabled: boolean;
  history_error: string | null;
  store_up: boolean;
  store_lost_at: string | null;
  last_reload_ok: boolean;
  tls: string;
  certificate_expires: string | null;
  acme_order_error: string | null;
  routes: { name: string }[];
  clients: string[];
  queues: Queue[];
  runs: {
    tracked: boolean | null;
    max_concurrent: number;
    unenforced: string[];
    in_progress: Record<string, number>;
    provider_down_since: string | null;
    budgets: Budget[];
  };
}

export interface Concern {
  key: string;
  text: string;
  fix: string;
}

export interface Queue {
  route: string;
  waiting: number;
  parked: number;
  held: number;
  paused: boolean;
  oldest_age_seconds: number;
  configured: boolean;
  blocked: string | null;
}

export interface Budget {
  route: string | null;
  budget: string;
  limit: number;
  used: number;
  spent_until: string | null;
  unpriced_runs: number;
}

export interface Finding {
  severity: "problem" | "warning";
  check: string;
  what: string;
  fix: string;
}

export interface Route {
  name: string;
  url: string;
  is_public_url: boolean;
  scheme: string;
  delivery: "direct" | "queued";
  setup: string | null;
  events: string[];
  max_body: number;
  deliver_only: boolean;
}

export interface Entry {
  id: string;
  /** Of the latest repeat. */
  at: string;
  first_at: string;
  count: number;
  route: string | null;
  client: string | null;
  step: Step;
  outcome: string;
  class: Class;
  status: number | null;
  source: string | null;
  delivery_id: string | null;
  guard_id: string | null;
  event: string | null;
  path: string | null;
  detail: string | null;
  cause: string | null;
  duration_ms: number | null;
  tokens: number | null;
  cost_usd: number | null;
  authentic: boolean;
  can_recheck: boolean;
  authentic_now: boolean;
}

export interface Page {
  entries: Entry[];
  next: string | null;
  /** Then only refused requests are among the entries. */
  journal_error: string | null;
}

export interface Story {
  entry: Entry;
  steps: Entry[];
  delivery: (Delivery & { body_bytes: number | null }) | null;
  request: { method: string; headers: [string, string][] } | null;
  payload: { text: string; bytes: number; truncated: boolean } | null;
  no_payload: string | null;
}

export interface Delivery {
  route: string;
  id: string | null;
  guard_id: string;
  state: string;
  event: string | null;
  attempts: number;
  detail: string;
  run: Run | null;
}

export interface Run {
  state: string;
  reason: string | null;
  detail: string | null;
  final: boolean;
  duration_seconds: number | null;
  tools: Record<string, number> | null;
  model: string | null;
  tokens: number | null;
  cost_usd: number | null;
  target: "none" | "sent" | "failed" | "unknown" | null;
  answer: string | null;
  answer_truncated: boolean;
  retries: number;
  error?: string;
  callback?: string;
}

export interface Traffic extends Record<Class, number[]> {
  /** In Unix seconds. */
  start: number;
  /** A bucket's seconds. */
  step: number;
  tokens: number;
  cost_usd: number;
  failed_runs: number;
}

export interface Changed {
  count: number;
  /** The first of them. */
  deliveries: Delivery[];
  /** Why others were not, and how many for each reason. */
  skipped: Record<string, number>;
}

export interface Rechecked {
  id: string;
  route: string;
  delivery_id: string | null;
  authentic: boolean;
  delivered: boolean;
  /** `null` for one that a dry run would deliver, whose `detail` may then be a warning. */
  outcome: string | null;
  detail: string;
}

export interface Tested {
  status: number;
  outcome: string;
  detail: string | null;
  entry: string | null;
}
