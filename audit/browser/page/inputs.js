// The reviewer's files: what each one seems to be.

const ROLES = {
  unknown: "Not recognised: choose",
  receipt: "Receipt",
  log: "Export or archive",
  tenant: "A tenant's export",
  checkpoint: "The export's checkpoint",
  since: "An earlier checkpoint",
  key: "Public key",
  trust: "Trust file",
  stolen: "Key stolen after this checkpoint",
};
/** @typedef {keyof typeof ROLES} Role */
/** @type {Partial<Record<Role, (request: CheckRequest) => Promise<Findings>>>} */
const CHECKS = { receipt: checkReceipt, log: checkLog, tenant: checkTenantExport };

/**
 * A guess decides only which check runs, and in what order the files are read.
 * @typedef {object} Input
 * @property {File} file
 * @property {Role} role
 * @property {number} position a log's first record, or a checkpoint's size
 * @property {boolean} [isArchive]
 * @property {boolean} [isChosen] the reviewer set the role
 */

/** @param {File} file */
async function readFirstObject(file) {
  for await (const line of readLines(
    [file],
    () => true,
    () => {},
  ))
    try {
      return parseSmall(line);
    } catch {
      break;
    }
  return {};
}

/** @param {File} file @returns {Promise<Input>} */
async function recognise(file) {
  try {
    const { value: chunk } = await readChunks(file.slice(0, MAX_NOTE_SIZE)).next();
    const start = new TextDecoder().decode(chunk ?? new Uint8Array()).trimStart();
    const size = /^[^\n]+\n(\d+)\r?\n[^]*\n\u2014 /.exec(start)?.[1];
    if (size) return { file, role: "checkpoint", position: Number(size) };
    if (/^[^\s+{]+\+[0-9a-f]{8}\+/i.test(start)) return { file, role: "key", position: 0 };
    if (start.startsWith('{"$tenant_export":')) return { file, role: "tenant", position: 0 };
    if (/^[ \t]*(log|witness|quorum)[ \t]/m.test(start))
      return { file, role: "trust", position: 0 };
    if (!start.startsWith("{")) return { file, role: "unknown", position: 0 };
    const first = await readFirstObject(file);
    if (first.$segment === undefined && !/"(prev|seq)":/.test(start) && first.seq === undefined)
      return { file, role: "receipt", position: 0 };
    const position = isCount(first.first) ? first.first : 0;
    return { file, role: "log", position, isArchive: first.signature !== undefined };
  } catch (error) {
    if (!(error instanceof CannotTell)) throw error;
    return { file, role: "unknown", position: 0 };
  }
}

/** @param {Input[]} inputs @param {Role[]} roles */
function withRole(inputs, ...roles) {
  return inputs.filter(({ role }) => roles.includes(role)).sort((a, b) => a.position - b.position);
}

/**
 * The largest checkpoint is the export's. Other files need none.
 * @param {Input[]} inputs
 */
function guessCheckpointRoles(inputs) {
  const guessed = withRole(inputs, "checkpoint", "since").filter((input) => !input.isChosen);
  for (const input of guessed) input.role = "since";
  const logs = withRole(inputs, "log");
  const isNeeded =
    logs.some((log) => !log.isArchive) || withRole(inputs, "log", "tenant").length === 0;
  if (isNeeded && guessed.length > 0 && withRole(inputs, "checkpoint").length === 0)
    guessed[guessed.length - 1].role = "checkpoint";
}

/**
 * New evidence replaces the old, except that the files of a log add up.
 * @param {Input[]} inputs @param {Input[]} added
 */
function mergeInputs(inputs, added) {
  const isSingle = (/** @type {Input} */ { role }) => role in CHECKS && role !== "log";
  const isOfLog = (/** @type {Input} */ { role }) => ["log", "checkpoint", "since"].includes(role);
  const isReplaced = (/** @type {Input} */ old) =>
    isSingle(old) ? added.some(({ role }) => role in CHECKS) : isOfLog(old) && added.some(isSingle);
  const merged = [...inputs.filter((old) => !isReplaced(old)), ...added];
  guessCheckpointRoles(merged);
  return merged;
}
