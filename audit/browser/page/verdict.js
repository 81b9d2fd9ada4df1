// The verdict, in words and as the JSON that the program prints.

/** @param {string} tone @param {string} heading @param {Node[]} parts */
function showStatus(tone, heading, ...parts) {
  byId("verdict").className = tone;
  byId("verdict").replaceChildren(element("h2", "", heading), ...parts);
}

/** @param {string} text */
function sentence(text, className = "") {
  return element("p", className, longText(`${text[0].toUpperCase()}${text.slice(1)}.`));
}

/** @param {{task: string, tenant: string}} owner */
function taskName({ task, tenant }) {
  return tenant === "default" ? task : `${task} (${tenant})`;
}

/** @param {Plan} plan @param {JsonObject} found */
function describeScope({ role, request }, found) {
  const records = counted(found.records - (found.archived ?? 0), "record");
  if (role === "receipt")
    return (
      `all ${records} of task ${taskName({ task: found.task, tenant: found.tenant })} are ` +
      "as signed, from created to destroyed"
    );
  return (
    `${records} of ${counted(found.tasks, "task")} are as signed` +
    (request.since ? ", and the log extends the earlier checkpoint" : "")
  );
}

/** @param {JsonObject} found */
function listNotices({ archived, backward_times: backward, weakened }) {
  return [
    archived && `records 0 to ${archived - 1} are archived elsewhere, and were not checked here`,
    backward &&
      `times run backwards at ${counted(backward.count, "record")}, first at record ` +
        `${backward.record}, so the host's clock was set back`,
    weakened === true && "the task's policy was weakened",
  ].filter(Boolean);
}

/** @param {JsonObject | undefined} totals a verdict's `tenant_export` */
function showCompleteness(totals) {
  if (!totals) return [];
  const { tenant, time, omitted, archived, numbered_from: numberedFrom } = totals;
  const from = Math.max(numberedFrom, omitted ? archived : 0);
  const warnings = [
    omitted && `it leaves out ${counted(omitted, "archived record")} of the tenant`,
    numberedFrom &&
      `before record ${numberedFrom} an older sealcell wrote records without ` +
        "numbers, so the export cannot show that it has all of those",
  ];
  return [
    sentence(
      `the export has every record of tenant ${tenant}${from ? ` from record ${from}` : ""} ` +
        `up to ${timeText(time)} UTC`,
    ),
    ...warnings.filter(Boolean).map((text) => sentence(text, "warning")),
  ];
}

/** @param {JsonObject | undefined} witnessed a verdict's @param {number} needed */
function showWitnessed(witnessed, needed) {
  if (!witnessed) return [];
  const { records, time, witnesses, stolen = [] } = witnessed;
  if (!time) return [sentence("no record is shown to be witnessed", "warning")];
  const start = `witnessed by ${witnesses.join(", ")}:`;
  const exposed = stolen.filter(
    (/** @type {JsonObject} */ { first, end }) => end > first && first < needed,
  );
  return [
    records >= needed
      ? sentence(`${start} all these records existed by ${timeText(time)} UTC`)
      : sentence(
          `${start} the records before record ${records} existed by ${timeText(time)} UTC. ` +
            "The later ones are NOT witnessed",
          "warning",
        ),
    ...exposed.map((/** @type {JsonObject} */ { first, end }) =>
      sentence(
        `records ${first} to ${end - 1} were written while the key was stolen, so the thief ` +
          "may have added any of them",
        "warning",
      ),
    ),
  ];
}

/** @param {string} concern @param {{count: number, tasks: any[]} | undefined} list */
function showConcern(concern, list) {
  if (!list?.count) return [];
  const names = list.tasks.map(taskName).join(", ");
  const rest = list.count > list.tasks.length ? `, and ${list.count - list.tasks.length} more` : "";
  const label = element("span", "warning", `${counted(list.count, `${concern} task`)}: `);
  return [element("p", "", label, longText(names + rest))];
}

/** @param {{count: number, records: JsonObject[]} | undefined} erasures */
function showErasures(erasures) {
  if (!erasures?.count) return [];
  const { count, records } = erasures;
  const show = (/** @type {JsonObject} */ { task, tenant, stubs, time, caller, reason, record }) =>
    element(
      "li",
      "",
      element("b", "", taskName({ task, tenant })),
      `: ${counted(stubs, "record")}, on ${timeText(time)} UTC by ${membersText(caller)} ` +
        `(record ${record}). Reason: `,
      element("q", "", longText(reason)),
    );
  const newest = count > records.length ? `, of which the newest ${records.length} are` : "";
  return [
    element("p", "warning", `${counted(count, "erasure")}${newest}:`),
    paged(element("ul", "erasures"), records, show, 10),
  ];
}

/** @param {Plan} plan @param {Findings | null} findings */
function listFacts({ request }, findings) {
  /** @type {[string, string | undefined][]} */
  const facts = [
    ["Files", request.files.map((file) => file.name).join(", ")],
    ["Trusted key", request.key.text],
    ["Rotated to", findings?.signer === request.key.text ? undefined : findings?.signer],
    ["Policy's SHA-256", findings?.members.policy_sha256],
  ];
  return factList(/** @type {[string, string][]} */ (facts.filter(([, text]) => text)));
}

/** @param {Plan} plan @param {Findings | null} findings @param {Damage | undefined} damage */
function showVerdict(plan, findings, damage) {
  const found = findings?.members ?? damage?.members ?? {};
  const json = {
    verified: !damage,
    key: plan.request.key.text,
    trusted_local_key: false,
    damage: damage ? { kind: damage.kind, record: damage.record, message: damage.message } : null,
    ...found,
  };
  const place = damage?.record == null ? "" : ` at record ${damage.record}`;
  const lead = damage
    ? [element("p", "", element("b", "", `${damage.kind}${place}`)), sentence(damage.message)]
    : [sentence(describeScope(plan, found))];
  showStatus(
    damage ? "damaged" : "verified",
    damage ? "NOT VERIFIED" : "Verified",
    ...lead,
    ...showCompleteness(found.tenant_export),
    ...showWitnessed(found.witnessed, findings?.needed ?? Infinity),
    ...listNotices(found).map((notice) => sentence(notice, "warning")),
    ...["unfinished", "quarantined", "weakened"].flatMap((name) => showConcern(name, found[name])),
    ...showErasures(found.erasures),
    listFacts(plan, findings),
    element(
      "details",
      "",
      element("summary", "dim", "As JSON"),
      element("pre", "", jsonText(json)),
    ),
  );
}

/**
 * Still JSON once it is on the page.
 * @param {unknown} value
 */
function jsonText(value, indent = 2) {
  const escape = (/** @type {string} */ unit) =>
    `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const text = JSON.stringify(value, null, indent);
  return text.replace(UNSEEN, (unseen) => unseen.split("").map(escape).join(""));
}
