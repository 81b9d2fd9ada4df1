// A receipt: one task's records, each with a proof that the checkpoint signs it.

const RECEIPT_VERSION = 2;
const MAX_RECEIPT_SIZE = 64 << 20;
const MAX_RECEIPT_VALUES = 2000000;
const RECEIPT_TEXTS = ["task", "tenant", "checkpoint"];
const RECEIPT_MEMBERS = ["format", "v", "records", "rotations", "snapshot", ...RECEIPT_TEXTS];

/**
 * Nothing signs the file as a whole, so an unknown member could only mislead.
 * @param {any} file
 */
function requireReceiptForm(file) {
  if (file?.format !== "sealcell-receipt" || !isCount(file.v))
    throw new Damage("format", null, "it is not a receipt, as 'sealcell audit receipt' prints one");
  if (file.v < 1 || file.v > RECEIPT_VERSION)
    throw new CannotTell(`the receipt is of version ${file.v}, which this page does not know`);
  const hasErasures = file.v > 1 && listOrEmpty(file.erasures).length > 0;
  const optional = [...(hasErasures ? ["erasures"] : []), ...(file.v > 1 ? ["cosigned"] : [])];
  if (
    !hasExactly(without(file, ...optional), RECEIPT_MEMBERS) ||
    !(typeof file.snapshot === "string" || (hasErasures && file.snapshot === null)) ||
    !RECEIPT_TEXTS.every((name) => typeof file[name] === "string") ||
    !Array.isArray(file.records) ||
    !Array.isArray(file.rotations)
  )
    throw new Damage("format", null, "a member of the receipt is missing, unknown or not valid");
  if (file.rotations.length > MAX_ROTATIONS)
    throw new Damage("format", null, `it has more than ${counted(MAX_ROTATIONS, "key rotation")}`);
}

/** @param {any} entry {line, proof} @param {Checkpoint} checkpoint */
async function readProvenRecord(entry, checkpoint) {
  const proof = parseProof(entry?.proof);
  if (!hasExactly(entry, ["line", "proof"]) || typeof entry.line !== "string" || !proof)
    throw new Damage("format", null, 'a record is not a "line" with a "proof" of base64 hashes');
  const line = utf8(entry.line);
  const record = await orDamage("format", null, "a record", () => parseRecord(line));
  if (!(await isIncluded(await leafOf(record, line), record.seq, proof, checkpoint)))
    throw new Damage(
      "inclusion",
      record.seq,
      "the checkpoint does not sign it: it or its proof was changed",
    );
  return { record, line };
}

/** @param {JsonObject} receipt @param {Key} key */
async function checkReceiptCheckpoint(receipt, key) {
  const keys = new KeyChain();
  for (const [at, entry] of receipt.rotations.entries())
    await orDamage("key", null, `rotation ${at + 1}`, () =>
      keys.add(utf8(typeof entry?.line === "string" ? entry.line : "")),
    );
  const checkpoint = await orDamage("signature", null, "the checkpoint", async () => {
    const parsed = parseCheckpoint(receipt.checkpoint);
    await keys.verify(parsed, key);
    return parsed;
  });
  let previous = -1;
  for (const entry of receipt.rotations) {
    const { seq } = (await readProvenRecord(entry, checkpoint)).record;
    if (seq <= previous) throw new Damage("key", seq, "a rotation is repeated or moved");
    previous = seq;
  }
  return { checkpoint, keys, signer: keys.signerAt(key, checkpoint.size) };
}

/** @param {JsonObject} receipt @param {Checkpoint} checkpoint @param {CheckRequest} request */
async function checkReceiptRecords(receipt, checkpoint, request) {
  const task = new TaskProgress();
  const proven = [];
  for (const entry of receipt.records) {
    const { record, line } = await readProvenRecord(entry, checkpoint);
    if (record.task !== receipt.task || record.tenant !== receipt.tenant)
      throw new Damage(
        "foreign",
        record.seq,
        `it is not a record of task ${receipt.task} of tenant ${receipt.tenant}`,
      );
    task.follow(record);
    request.onRecord(record, line);
    proven.push({ record, line });
  }
  if (task.state === "none")
    throw new Damage("task_seq", null, `the record that created task ${receipt.task} is missing`);
  return { task, proven };
}

/**
 * @param {JsonObject} receipt @param {Checkpoint} checkpoint @param {CheckRequest} request
 * @param {{record: JsonObject, line: Uint8Array}[]} proven the task's records
 */
async function checkReceiptErasures(receipt, checkpoint, request, proven) {
  const [erasures, all] = [new Erasures(), [...proven]];
  let previous = 0;
  for (const entry of receipt.erasures ?? []) {
    const { record, line } = await readProvenRecord(entry, checkpoint);
    if (
      record.seq <= previous ||
      record.type !== "erasure" ||
      record.erased_task !== receipt.task ||
      record.tenant_name !== receipt.tenant
    )
      throw new Damage(
        "erasure",
        record.seq,
        `it is repeated, moved or not an erasure of task ${receipt.task}`,
      );
    previous = record.seq;
    request.onRecord(record, line);
    all.push({ record, line });
  }
  for (const { record, line } of all) await erasures.follow(record, line);
  return erasures;
}

/** @param {any} receipt @param {CheckRequest} request */
async function checkBareReceipt(receipt, request) {
  requireReceiptForm(receipt);
  const { checkpoint, keys, signer } = await checkReceiptCheckpoint(receipt, request.key);
  const { task, proven } = await checkReceiptRecords(receipt, checkpoint, request);
  const erasures = await checkReceiptErasures(receipt, checkpoint, request, proven);
  const erased = erasures.finish();
  const transitions = proven.filter(({ record }) => record.type === "transition");
  const [{ record: created, line: createdLine }] = transitions;
  const policyDigest = policyDigestOf(created);
  const snapshots =
    receipt.snapshot === null && isStub(createdLine) ? [] : [receipt.snapshot ?? ""];
  if (snapshots.length > 0 && (await sha256Hex(snapshots[0])) !== policyDigest)
    throw new Damage("snapshot", null, `the policy is not the one that ${receipt.task} ran under`);
  const members = {
    task: receipt.task,
    tenant: receipt.tenant,
    state: task.state,
    records: task.records,
    policy_sha256: policyDigest,
    weakened: task.isWeakened,
    log_size: checkpoint.size,
    erasures: erased,
  };
  // A repeated `destroying` does not take back the files of the first.
  const delivery = transitions.findLast(
    ({ record }) => record.state === "destroying" && listOrEmpty(record.artifacts).length > 0,
  );
  const needed = 1 + Math.max(task.lastSeq, erased.records[0]?.record ?? 0);
  const { cosigned } = receipt;
  const claim = { head: checkpoint, checkpoint, cosigned, needed, keys, signer, erasures };
  return { members, claim, snapshots, artifacts: delivery?.record.artifacts ?? [] };
}

/**
 * A proof cannot show that no later record exists. Only an envelope says so.
 * @param {JsonObject} found
 */
function shortfallOf({ task, state, dsse }) {
  if (state === "destroyed") return undefined;
  if (dsse)
    return new Damage(
      "unfinished",
      null,
      `task ${task} was ${state}, not destroyed, when the receipt was signed`,
    );
  return new Damage(
    "incomplete",
    null,
    `the records of task ${task} are genuine, but end at ` +
      `${state}: it had not finished, or its last records were removed; ask for a new receipt`,
  );
}

/** @param {Uint8Array} bytes */
function parseReceiptFile(bytes) {
  return orDamage("format", null, "the receipt", () =>
    parseDocument(withoutMark(bytes), MAX_RECEIPT_VALUES),
  );
}

/** @param {CheckRequest} request @returns {Promise<Findings>} */
async function checkReceipt(request) {
  const bytes = await readWhole(request.files[0], MAX_RECEIPT_SIZE, "the receipt");
  const file = await parseReceiptFile(bytes);
  const dsse = file.payloadType !== undefined;
  const found = await (dsse ? checkEnvelope : checkBareReceipt)(file, request);
  const members = { ...found.members, dsse, ...(await checkWitnessed(found.claim, request)) };
  const {
    snapshots,
    claim: { signer, needed },
  } = found;
  return { members, needed, snapshots, signer: signer.text, shortfall: shortfallOf(members) };
}
