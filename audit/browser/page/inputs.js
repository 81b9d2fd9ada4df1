// The reviewer's files: what each one seems to be, and the check that they make together.

const ROLES = {
  unknown: "Not recognised: choose",
  receipt: "Receipt",
  log: "Export or archive",
  checkpoint: "The export's checkpoint",
  since: "An earlier checkpoint",
  key: "Public key",
};
/** @typedef {keyof typeof ROLES} Role */
/** @type {Partial<Record<Role, (request: CheckRequest) => Promise<Findings>>>} */
const CHECKS = { receipt: checkReceipt, log: checkLog };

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
  for await (const line of readLines([file], () => true, () => {}))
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

/** The largest checkpoint is the export's. Archives need none. @param {Input[]} inputs */
function guessCheckpointRoles(inputs) {
  const guessed = withRole(inputs, "checkpoint", "since").filter((input) => !input.isChosen);
  for (const input of guessed) input.role = "since";
  const logs = withRole(inputs, "log");
  const isNeeded = logs.length === 0 || logs.some((log) => !log.isArchive);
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

/**
 * A fault in what the reviewer relies on is no verdict on the evidence.
 * @template T
 * @param {string} what @param {() => Promise<T>} parse
 */
async function orCannotTell(what, parse) {
  try {
    return await parse();
  } catch (error) {
    throw error instanceof Invalid ? new CannotTell(`${what}: ${error.message}`) : error;
  }
}

/**
 * @template T
 * @param {Input[]} inputs @param {Role} role @param {(text: string) => T | Promise<T>} parse
 */
async function readOnly(inputs, role, parse) {
  const [input, second] = withRole(inputs, role);
  if (second) throw new CannotTell(`only one file can be "${ROLES[role]}"; remove the others`);
  if (!input) return null;
  const { file } = input;
  return orCannotTell(file.name, async () => parse(await readText(file, file.name)));
}

/** A key's file that came with the evidence must not override a typed key. @param {Input[]} inputs @param {string} typed */
async function readKey(inputs, typed) {
  const saved = await readOnly(inputs, "key", parseKey);
  const given = typed ? await orCannotTell("the key", () => parseKey(typed)) : null;
  if (saved && given && saved.text !== given.text)
    throw new CannotTell("the key that you typed differs from the key's file; remove one of them");
  return given ?? saved;
}

/**
 * Returns what is still needed, as a sentence, or the check to run.
 * @param {Input[]} inputs @param {string} typedKey
 */
async function planCheck(inputs, typedKey) {
  const [unknown] = withRole(inputs, "unknown");
  if (unknown) throw new CannotTell(`say what ${unknown.file.name} is, or remove it`);
  const key = await readKey(inputs, typedKey);
  const checkpoint = await readOnly(inputs, "checkpoint", parseCheckpoint);
  const since = await readOnly(inputs, "since", parseCheckpoint);
  const evidence = withRole(inputs, .../** @type {Role[]} */ (Object.keys(CHECKS)));
  const role = evidence[0]?.role;
  const check = CHECKS[role];
  if (!check) return "Add a receipt, an export or an archive.";
  if (evidence.length > 1 && evidence.some((input) => input.role !== "log"))
    throw new CannotTell("only the files of one log can be checked together; remove the others");
  if (role !== "log" && (checkpoint || since))
    throw new CannotTell("this file has its own checkpoint; remove the separate one");
  if (!key) return "Give the log's public key.";
  const request = { key, checkpoint, since, files: evidence.map(({ file }) => file) };
  return { role, check, request };
}

/** @typedef {Exclude<Awaited<ReturnType<typeof planCheck>>, string>} Plan */
