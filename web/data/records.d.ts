/** The records of a session's state and of the API, with the fields that the page reads. */

export type Status = "queued" | "running" | "waiting" | "completed" | "failed" | "cancelled";
export type Permission = "read" | "ask" | "auto";
export type Limit = "calls" | "tokens" | "usd" | "seconds";
export type Budget = Partial<Record<Limit, number | null>>;

export interface SessionRecord {
  id: string;
  title: string;
  status: "idle" | "busy" | "waiting";
  active_run: string | null;
  workspace: string | null;
}

export interface SessionSummary extends SessionRecord {
  updated_at: string;
}

export interface Outcome {
  goal: "satisfied" | "partial" | "blocked";
  verification: "passed" | "failed" | "inconclusive" | "not_run";
  gaps: string[];
  checks: { name: string; passed: boolean | null; evidence: string }[];
}

export interface Run {
  id: string;
  status: Status;
  delivery: "none" | "pending" | "delivered" | "failed";
  outcome?: Outcome | null;
  error?: { code: string; message: string } | null;
  deferred?: { until: string; reason: string } | null;
  agent_id?: string;
  permission?: Permission;
  budget?: Budget;
  parent?: string;
  task_id?: string;
  title?: string;
  role?: string;
  after?: string[];
  write?: string[] | null;
  blocked?: string | null;
}

interface OfRun {
  id: string;
  run_id: string;
}

export interface Message extends OfRun {
  role: "user" | "assistant" | "system";
  text: string;
  from?: string;
  read?: boolean;
  version?: number;
  keeps?: string[];
  truncated?: boolean;
  attachments?: { name: string; size: number }[];
  tokens?: { input: number; output: number } | null;
  context_window?: number;
}

export interface ToolCall extends OfRun {
  name: string;
  arguments: Record<string, unknown> | string;
  status: "pending" | "running" | "succeeded" | "failed" | "denied" | "cancelled" | "unknown";
  output?: string;
  duration_ms?: number | null;
  permission?: { allowed: boolean; basis: string };
  effect?: string;
  check?: boolean;
  exit_code?: number | null;
}

export interface Wait extends OfRun {
  kind: "approval" | "input" | "reconciliation" | "budget";
  status: "open" | "answered" | "expired" | "void";
  session_id: string;
  prompt: string;
  deadline: string | null;
  action_id: string | null;
  tool: string | null;
  arguments: Record<string, unknown> | null;
  preview: string | null;
  grants: string[];
  rememberable: boolean;
  choices: string[];
  shortfall: { limit: Limit; allowed: number; used: number; needed: number; daily: boolean } | null;
  answer: { budget?: Budget | null } | null;
}

export interface Review extends OfRun {
  reviewer: string;
  verdict: "pass" | "fail" | "blocked" | null;
  evidence: string;
  suggestions: string;
}

export interface FileChange {
  path: string;
  status: "added" | "modified" | "deleted";
  added: number;
  removed: number;
  diff: string;
  truncated: boolean;
  note: string | null;
}

export interface Rewind {
  id: string;
  runs: string[];
  restore: string[];
  delete: string[];
  kept: { what: string; reason: string }[];
}

export interface Change {
  id: string;
  run_id?: string;
  action_id?: string;
  files: FileChange[];
  unlisted?: number;
  rewind?: Rewind;
  skipped?: [number, number][];
}

export interface Artifact extends OfRun {
  path: string;
  size: number;
}

export interface Usage {
  id: string;
  calls: number;
  tokens: number;
  usd: number | null;
  seconds: number;
  estimated: boolean;
}

export interface Records {
  session: SessionRecord;
  runs: Run;
  agents: { id: string; role: string; activity?: string | null };
  messages: Message;
  tool_calls: ToolCall;
  waits: Wait;
  reviews: Review;
  changes: Change;
  artifacts: Artifact;
  usage: Usage;
  errors: OfRun & { attempt: number; message: string };
}

export type Patch = Record<string, Record<string, object | null>>;

export interface Frame {
  kind: string;
  run_id: string;
  seq?: number;
  before?: number | null;
  state?: Patch;
  patch?: Patch;
  attempt?: number;
  tool_call?: string;
  offset: number;
  text: string;
}

export interface Settings {
  operator: boolean;
  hardened: boolean;
  model: string | null;
  needs_model: boolean;
  has_demo: boolean;
  workspace: string | null;
  agents: { id: string; permission_in_home: Permission; permission_in_folder: Permission; budget: Budget }[];
}
