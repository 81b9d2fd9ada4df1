// The check that the reviewer's files, key and choices make together.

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
 * @param {Input} input @param {(text: string) => T | Promise<T>} parse
 */
function readInput({ file, role }, parse) {
  const cap = role === "trust" ? MAX_TRUST_FILE_SIZE : MAX_NOTE_SIZE;
  return orCannotTell(file.name, async () => parse(await readText(file, file.name, cap)));
}

/**
 * @template T
 * @param {Input[]} inputs @param {Role} role @param {(text: string) => T | Promise<T>} parse
 */
async function readOnly(inputs, role, parse) {
  const [input, second] = withRole(inputs, role);
  if (second) throw new CannotTell(`only one file can be "${ROLES[role]}"; remove the others`);
  return input ? readInput(input, parse) : null;
}

/** @param {Input[]} inputs @param {boolean} allowsUnwitnessed @returns {Promise<Trust | null>} */
async function readTrust(inputs, allowsUnwitnessed) {
  const [policy, marks] = [
    await readOnly(inputs, "trust", TrustPolicy.parse),
    withRole(inputs, "stolen"),
  ];
  if (!policy && marks.length > 0)
    throw new CannotTell("marking a key as stolen needs a trust file");
  if (!policy) return null;
  const stolen = marks.map((mark) => readInput(mark, (note) => parseStolenMark(policy, note)));
  return { policy, stolen: await Promise.all(stolen), allowsUnwitnessed };
}

/**
 * A key's file that came with the evidence must not override a typed key.
 * @param {Input[]} inputs @param {string} typed
 */
async function readKey(inputs, typed) {
  const saved = await readOnly(inputs, "key", parseKey);
  const given = typed ? await orCannotTell("the key", () => parseKey(typed)) : null;
  if (saved && given && saved.text !== given.text)
    throw new CannotTell("the key that you typed differs from the key's file; remove one of them");
  return given ?? saved;
}

/**
 * Returns what is still needed, as a sentence, or the check to run.
 * @param {Input[]} inputs @param {string} typedKey @param {boolean} allowsUnwitnessed
 */
async function planCheck(inputs, typedKey, allowsUnwitnessed) {
  const [unknown] = withRole(inputs, "unknown");
  if (unknown) throw new CannotTell(`say what ${unknown.file.name} is, or remove it`);
  const trust = await readTrust(inputs, allowsUnwitnessed);
  const listedKey = trust?.policy.logs.length === 1 ? trust.policy.logs[0] : null;
  const key = (await readKey(inputs, typedKey)) ?? listedKey;
  const checkpoint = await readOnly(inputs, "checkpoint", parseCheckpoint);
  const since = await readOnly(inputs, "since", parseCheckpoint);
  const evidence = withRole(inputs, .../** @type {Role[]} */ (Object.keys(CHECKS)));
  const role = evidence[0]?.role;
  const check = CHECKS[role];
  if (!check) return "Add a receipt, an export or an archive.";
  if (evidence.length > 1 && evidence.some((input) => input.role !== "log"))
    throw new CannotTell("only the files of one log can be checked together; remove the others");
  if ((role !== "log" && checkpoint) || (role === "receipt" && since))
    throw new CannotTell("this file has its own checkpoint; remove the separate one");
  if (!key) return "Give the log's public key.";
  const request = { key, checkpoint, since, trust, files: evidence.map(({ file }) => file) };
  return { role, check, request };
}

/** @typedef {Exclude<Awaited<ReturnType<typeof planCheck>>, string>} Plan */
