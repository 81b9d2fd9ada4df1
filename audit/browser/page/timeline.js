// The timeline: a row for each task, which opens to its records. Only genuine records are shown.

const MAX_HELD_SIZE = 32 << 20;
const MAX_SUMMARY_LENGTH = 300;
const OTHER_RECORDS = "";
const COMMON_MEMBERS = ["v", "seq", "prev", "time", "type", "salt", "task_seq", "tenant_seq"];

/**
 * @typedef {object} Entry a task, or all the records that belong to none
 * @property {string} id
 * @property {string} name
 * @property {string} time
 * @property {string} command
 * @property {string} outcome
 * @property {string} state
 * @property {number} count
 * @property {Uint8Array[]} lines the first of them, as far as memory allows
 */

/** @param {any} value */
function valueText(value) {
  return typeof value === "string" ? value : jsonText(value, 0);
}

/**
 * As a shell would take it, so that one argument cannot pass for two.
 * @param {any} command
 */
function commandText(command) {
  if (!Array.isArray(command)) return valueText(command);
  const quote = (/** @type {string} */ word) =>
    /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
  return command.map((word) => quote(valueText(word))).join(" ");
}

/** @param {JsonObject} record one that created a task */
function summariseCommand(record) {
  if (record.$erased) return "(erased)";
  if (record.cell) return "(a cell: open it for its commands)";
  if (record.command === undefined) return record.command_digest ? "(only a digest)" : "";
  const text = commandText(record.command).replaceAll("\n", "\\n");
  if (text.length <= MAX_SUMMARY_LENGTH) return text;
  // A slice would keep the whole text in memory.
  return `${[...text.slice(0, MAX_SUMMARY_LENGTH)].join("")}\u2026`;
}

/** @param {JsonObject} record one that ends a task's run */
function outcomeOf({ state, reason, exit_code: code, signal }) {
  if (state !== "collecting") return state;
  if (code != null) return `exit ${valueText(code)}`;
  return signal != null ? `signal ${valueText(signal)}` : valueText(reason ?? "ended");
}

class Timeline {
  /** @type {Map<string, Entry>} */
  entries = new Map();
  heldSize = 0;

  /** @param {string} [onlyId] the one entry to gather */
  constructor(onlyId) {
    this.onlyId = onlyId;
  }

  /** @param {JsonObject} record @param {Uint8Array} line */
  add(record, line) {
    const id = record.task === undefined ? OTHER_RECORDS : taskId(record);
    if (id !== (this.onlyId ?? id)) return;
    const entry = this.entries.get(id) ?? this.#open(id, record);
    entry.count++;
    if ((this.heldSize += line.length) <= MAX_HELD_SIZE) entry.lines.push(line.slice());
    if (record.type !== "transition") return;
    entry.state = record.state;
    if (record.state === "created") entry.command = summariseCommand(record);
    if (NEXT_STATES.running.includes(record.state)) entry.outcome = outcomeOf(record);
  }

  /** @param {string} id @param {JsonObject} record */
  #open(id, { task, tenant, time }) {
    const name = id === OTHER_RECORDS ? "" : taskName({ task, tenant });
    /** @type {Entry} */
    const entry = { id, name, time, command: "", outcome: "", state: "", count: 0, lines: [] };
    this.entries.set(id, entry);
    return entry;
  }
}

/** @param {string} time */
function timeText(time) {
  return `${time.slice(0, 10)} ${time.slice(11, 19)}`;
}

/** @param {Uint8Array} line */
function showRecord(line) {
  const record = parseObject(fromUtf8(line));
  const isTransition = record.type === "transition";
  const hidden = [
    ...(record.task === undefined ? [] : ["task", "tenant"]),
    ...(isTransition ? ["state"] : []),
    ...(isStub(line) ? ["$erased", "erased_by", "hash", "next"] : []),
  ];
  const facts = Object.entries(without(record, ...COMMON_MEMBERS, ...hidden)).map(
    ([name, value]) => /** @type {[string, string]} */ ([name, memberText(name, value)]),
  );
  const place = element("span", "dim", `${record.time}, record ${record.seq}`);
  const heading = element("h3", "", isTransition ? record.state : record.type, place);
  if (isStub(line))
    heading.append(element("span", "warning", `erased by record ${record.erased_by}`));
  return element("li", "", heading, factList(facts));
}

/**
 * Text that could pass for several members keeps its quotes.
 * @param {any} value
 */
function membersText(value, separator = ", ") {
  const plain = (/** @type {any} */ each) =>
    typeof each === "string" && /^[\w @%+=./()-]+$/.test(each) ? each : jsonText(each, 0);
  if (!isObject(value)) return plain(value);
  const members = Object.entries(value).map(([name, each]) => `${plain(name)}: ${plain(each)}`);
  return members.join(separator) || "{}";
}

/**
 * A line for each member of an object, or each object of a list.
 * @param {string} name @param {any} value
 */
function memberText(name, value) {
  if (name === "command") return commandText(value);
  if (isObject(value)) return membersText(value, "\n");
  const isTable = Array.isArray(value) && value.some(isObject);
  return isTable ? value.map((item) => membersText(item)).join("\n") : valueText(value);
}

/** @typedef {(id: string) => Promise<Entry>} Reread verifies the files again, for one entry */

/** @param {Entry} entry @param {Reread} reread @param {HTMLElement} body */
async function fillEntry(entry, reread, body) {
  try {
    body.replaceChildren(element("p", "dim", "Reading and verifying the files again\u2026"));
    const { lines, count } = entry.lines.length < entry.count ? await reread(entry.id) : entry;
    body.replaceChildren(paged(element("ol", "records"), lines, showRecord));
    if (lines.length < count)
      body.append(
        sentence(`only the first ${lines.length} of ${count} records fit here`, "warning"),
      );
  } catch (error) {
    body.replaceChildren(sentence(error instanceof Error ? error.message : "failed", "warning"));
  }
}

/** @param {Entry} entry @param {Reread} reread */
function showEntry(entry, reread) {
  const isTask = entry.id !== OTHER_RECORDS;
  const isSettled = !isTask || entry.state === "destroyed";
  const outcome = isSettled
    ? entry.outcome
    : [entry.outcome, entry.state].filter(Boolean).join(", ");
  const body = element("div", "");
  const summary = element(
    "summary",
    "",
    element("span", "dim", timeText(entry.time)),
    isTask ? element("b", "", entry.name) : element("i", "", "Records of no task"),
    element("code", "", entry.command),
    element("span", isSettled ? "" : "warning", isTask ? outcome : counted(entry.count, "record")),
  );
  const details = element("details", "entry", summary, body);
  details.addEventListener("toggle", () => fillEntry(entry, reread, body), { once: true });
  return details;
}

/** @param {string} snapshot */
async function showPolicy(snapshot) {
  const summary = element("summary", "", element("code", "", await sha256Hex(snapshot)));
  let text = snapshot;
  try {
    text = jsonText(JSON.parse(snapshot));
  } catch {
    // Only its digest was checked, so it is shown as it is.
  }
  return element("details", "policy", summary, element("pre", "", longText(text)));
}

/** @param {Timeline} timeline @param {Findings} findings @param {Reread} reread */
async function buildTimeline(timeline, { snapshots, policies = snapshots.length }, reread) {
  const entries = [...timeline.entries.values()];
  const [search, list] = [element("input", ""), element("div", "")];
  const filter = () => {
    const wanted = search.value.trim().toLowerCase();
    const matches = entries.filter(({ name, command, outcome, state, time }) =>
      `${name}\n${command}\n${outcome}\n${state}\n${time}`.toLowerCase().includes(wanted),
    );
    list.replaceChildren(
      matches.length === 0
        ? element("p", "dim", "No row matches.")
        : paged(element("div", ""), matches, (entry) => showEntry(entry, reread)),
    );
  };
  const label = "Filter the rows by task, tenant, date, command or outcome";
  Object.assign(search, { type: "search", placeholder: label, ariaLabel: label, oninput: filter });
  search.hidden = entries.length < 2;
  filter();
  if (entries.length === 1) list.querySelector("details")?.setAttribute("open", "");
  const part = snapshots.length < policies ? `(the first ${snapshots.length} of ${policies})` : "";
  return [
    element("h2", "", "Timeline ", element("span", "dim", "(UTC)")),
    search,
    list,
    ...(policies > 0 ? [element("h2", "", "Policies ", element("span", "dim", part))] : []),
    ...(await Promise.all(snapshots.map(showPolicy))),
  ];
}
