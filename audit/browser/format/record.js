// What makes one record well formed, and the lifecycle that a task's records follow.

const EARLY_ENDS = ["failed", "cancelled", "crashed"];
/** @type {Record<string, string[]>} */
const NEXT_STATES = {
  none: ["created"],
  created: ["preparing", ...EARLY_ENDS],
  preparing: ["running", ...EARLY_ENDS],
  running: ["collecting", "timeout", ...EARLY_ENDS],
  collecting: ["destroying", "crashed"],
  timeout: ["destroying"],
  cancelled: ["destroying"],
  crashed: ["destroying"],
  failed: ["destroying"],
  destroying: ["destroying", "destroyed", "cleanup_failed"],
  destroyed: [],
  cleanup_failed: ["quarantined"],
  quarantined: ["destroying"],
};
const FULL_CLEANUP = {
  processes_remaining: 0,
  mounts_remaining: 0,
  network_lease_revoked: true,
  credential_lease_revoked: true,
  workspace_removed: true,
};
const UTC_TIME = /^(\d{4}-\d\d-\d\d)T(\d\d):(\d\d):(\d\d)(?:\.(\d+))?Z$/;

/** @param {Uint8Array} line */
function parseRecord(line) {
  if (line.length > MAX_RECORD_SIZE)
    throw new Invalid(`it is longer than the cap of ${counted(MAX_RECORD_SIZE, "byte")}`);
  const record = parseCanonical(line);
  if (record.v !== 1) throw new Invalid('its "v" is not 1, the only version that this page knows');
  if (!isCount(record.seq) || !isName(record.prev) || !isName(record.type))
    throw new Invalid('it lacks a valid "seq", "prev" or "type"');
  if (typeof record.time !== "string" || !UTC_TIME.test(record.time))
    throw new Invalid('its "time" is not an RFC 3339 time in UTC');
  const isPlaced = isName(record.task) && isName(record.tenant) && isCount(record.task_seq);
  if (!isPlaced && (record.task !== undefined || record.type === "transition"))
    throw new Invalid('it lacks a valid "task", "tenant" or "task_seq"');
  if (record.tenant_seq !== undefined && !(isCount(record.tenant_seq) && tenantOf(record)))
    throw new Invalid('its "tenant_seq" is not a count, or it names no tenant');
  return record;
}

/** @param {JsonObject} record */
function tenantOf(record) {
  return [record.tenant, record.tenant_name].find(isName) ?? "";
}

/**
 * Empty unless the record created a task.
 * @param {JsonObject} record
 */
function policyDigestOf({ type, state, policy }) {
  return type === "transition" && state === "created" && isName(policy?.sha256)
    ? policy.sha256
    : "";
}

/**
 * Microseconds, or null for a time that no calendar has.
 * @param {JsonObject} record
 */
function timeOf(record) {
  const [, day, hour, minute, second, fraction = ""] = UTC_TIME.exec(record.time) ?? [];
  const midnight = new Date(`${day}T00:00:00Z`);
  if (midnight.getUTCDate() !== Number(day.slice(-2)) || +hour > 23 || +minute > 59 || +second > 60)
    return null;
  const seconds = midnight.getTime() / 1000 + +hour * 3600 + +minute * 60 + +second;
  return BigInt(seconds) * 1000000n + BigInt(fraction.slice(0, 6).padEnd(6, "0"));
}

/**
 * The first member that falls short of a full proof.
 * @param {any} cleanup
 */
function gapInCleanup(cleanup) {
  const short = Object.entries(FULL_CLEANUP).find(([name, value]) => cleanup?.[name] !== value);
  if (short) return short[0];
  const { checks } = cleanup;
  return Array.isArray(checks) && checks.every((check) => check?.found === "gone")
    ? null
    : "checks";
}

/** One task, as far as its records have been read. */
class TaskProgress {
  records = 0;
  lastSeq = -1;
  state = "none";
  isWeakened = false;
  /** @type {bigint | null} a next record with an earlier time shows that the clock went back */
  notBefore = null;

  /** @param {JsonObject} record the task's next */
  follow(record) {
    const { seq, task, state } = record;
    if (record.task_seq !== this.records || seq <= this.lastSeq)
      throw new Damage("task_seq", seq, `a record of task ${task} is missing, repeated or moved`);
    this.records++;
    this.lastSeq = seq;
    if (record.type !== "transition") return;
    if (!NEXT_STATES[this.state].includes(state))
      throw new Damage(
        "transition",
        seq,
        `task ${task} cannot go from ${this.state} to ${isName(state) ? state : "no state"}`,
      );
    const gap = state === "destroyed" && gapInCleanup(record.cleanup);
    if (gap)
      throw new Damage(
        "proof",
        seq,
        `task ${task} is called destroyed, but cleanup.${gap} does not prove it`,
      );
    this.state = state;
    this.isWeakened ||= listOrEmpty(record.policy?.weakened).length > 0;
  }
}
