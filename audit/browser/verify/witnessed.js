// Which of a file's records a quorum of witnesses vouches for, and by when they existed.

const MAX_COSIGNED_ENTRIES = 8;
const MAX_LISTED_STEPS = 20;

/** @typedef {{checkpoint: Checkpoint, time: number}} StolenMark its signer was stolen after it */
/** @typedef {{policy: TrustPolicy, stolen: StolenMark[], allowsUnwitnessed: boolean}} Trust */
/** @typedef {{size: number, covers: number, time: number, names: string[]}} Step has a quorum */

/**
 * A file whose records have passed every other check.
 * @typedef {object} WitnessClaim
 * @property {TreeHead} head the tree that the file's signature covers
 * @property {Checkpoint | null} checkpoint the file's own; an archive has none
 * @property {unknown} cosigned the file's member of that name, if it has one
 * @property {number} needed how many of the log's records must be witnessed
 * @property {KeyChain} keys
 * @property {Key} signer
 * @property {Erasures} erasures
 * @property {Unproven | null} [unproven]
 */

/**
 * The older records of tasks that the first file repeats. No proof leads to them from the tree, so
 * they are witnessed only if the record that gives their digest is.
 * @typedef {{first: number, sha256: string, listedBy: number}} Unproven
 */

/** @param {TrustPolicy} policy @param {string} note @returns {Promise<StolenMark>} */
async function parseStolenMark(policy, note) {
  const checkpoint = parseCheckpoint(note);
  const { time } = await policy.judge(checkpoint);
  if (time === Infinity || time === 0) throw new Invalid("no quorum of witnesses cosigned it");
  return { checkpoint, time };
}

/**
 * Witnesses keep one history for each origin.
 * @param {Checkpoint} checkpoint @param {Key} key
 */
function requireWitnessable(checkpoint, key) {
  if (checkpoint.bytes > MAX_NOTE_SIZE) throw new Invalid("it is over the cap on its size");
  if (checkpoint.origin !== key.name)
    throw new Invalid(`it is of the log ${checkpoint.origin}, but the key is of ${key.name}`);
  return checkpoint;
}

/** @param {any} entry {checkpoint, proof} @param {TreeHead} head @param {Key} key */
async function parseCosignedEntry(entry, head, key) {
  const proof = parseProof(entry?.proof);
  if (!hasExactly(entry, ["checkpoint", "proof"]) || !isName(entry.checkpoint) || !proof)
    throw new Invalid('it is not a "checkpoint" with a "proof" of base64 hashes');
  const checkpoint = requireWitnessable(parseCheckpoint(entry.checkpoint), key);
  const [older, newer] = checkpoint.size <= head.size ? [checkpoint, head] : [head, checkpoint];
  if (!(await isConsistent(older, newer, proof)))
    throw new Invalid(
      `the one of size ${checkpoint.size} is of another history than these records`,
    );
  return checkpoint;
}

/** @param {WitnessClaim} claim @param {CheckRequest} request @returns {Promise<Step[]>} */
async function listSteps({ checkpoint: own, cosigned, head, erasures, unproven }, { key, trust }) {
  const entries = listOrEmpty(cosigned);
  if (cosigned !== undefined && (entries.length === 0 || entries.length > MAX_COSIGNED_ENTRIES))
    throw new Invalid(`"cosigned" is not a list of 1 to ${MAX_COSIGNED_ENTRIES} entries`);
  const checkpoints = trust && own ? [requireWitnessable(own, key)] : [];
  for (const entry of entries) checkpoints.push(await parseCosignedEntry(entry, head, key));
  if (!trust) return [];
  const steps = [];
  for (const checkpoint of checkpoints) {
    const shared = Math.min(checkpoint.size, head.size);
    const cap = unproven && unproven.listedBy >= shared ? unproven.first : shared;
    const covers = Math.min(erasures.vouchedFor(shared), cap);
    steps.push({ size: checkpoint.size, covers, ...(await trust.policy.judge(checkpoint)) });
  }
  return steps
    .filter(({ time }) => time < Infinity)
    .sort((a, b) => a.size - b.size || a.time - b.time);
}

/**
 * The key's place among the log's, or -1.
 * @param {Key} key @param {KeyChain} keys @param {Key} trusted
 */
function placeOfKey(key, keys, trusted) {
  return keys.places.get(key.text) ?? (key.text === trusted.text ? 0 : -1);
}

/**
 * The thief can rotate too, so a later key counts only if it is the one that the reviewer gave.
 * @param {StolenMark} mark @param {Step[]} steps @param {WitnessClaim} claim @param {Key} trusted
 */
async function checkStolenMark({ checkpoint, time }, steps, claim, trusted) {
  const [{ keys, signer, needed, erasures, unproven }, first] = [claim, checkpoint.size];
  if (checkpoint.origin !== trusted.name)
    throw new CannotTell(
      `the checkpoint that marks a stolen key is of the log ${checkpoint.origin}`,
    );
  const key = keys.signerAt(trusted, first);
  const place = (await isCheckpointSignedBy(checkpoint, key)) ? placeOfKey(key, keys, trusted) : -1;
  const isReplaced =
    place >= 0 && [trusted, signer].every((later) => placeOfKey(later, keys, trusted) > place);
  // The time matters too: a witness that lagged behind the mark would cosign a shorter fork.
  const isEarly = steps.some(
    (step) => step.covers >= needed && step.size <= first && step.time <= time,
  );
  if (!isReplaced && !isEarly)
    throw new Damage(
      "stolen",
      null,
      `the key was stolen after ${counted(first, "record")}, and ` +
        "these were not witnessed by then; get the key that replaced it, and a file that it signed",
    );
  if (place < 0) return [];
  // The keys between the marked one and the reviewer's may all be the thief's.
  const vouched = placeOfKey(trusted, keys, trusted);
  const end = vouched > place ? keys.links[vouched].firstSize - 1 : null;
  const isExposed = (/** @type {number} */ record) => record >= first && record < (end ?? Infinity);
  const span = erasures.spans.find(({ record }) => isExposed(record));
  if (span)
    throw new Damage(
      "stolen",
      span.record,
      "this erasure was signed after the theft, and before the key that you gave; " +
        "give the first key that the operator made after the theft",
    );
  if (unproven && isExposed(unproven.listedBy))
    throw new Damage(
      "stolen",
      unproven.listedBy,
      "the older records that this file repeats rest on that record, which the thief may have " +
        "added; add the archives",
    );
  return [{ key: key.text, first, end }];
}

/** @param {number} seconds */
function witnessTime(seconds) {
  return seconds === 0 ? null : new Date(seconds * 1000).toISOString().replace(".000", "");
}

/** @param {Step | undefined} best @param {number} needed @param {Trust} trust */
function shortfallInWitnesses(best, needed, { policy, allowsUnwitnessed }) {
  if (policy.quorum === "none") return undefined;
  if (!best) return new Damage("unwitnessed", 0, "no checkpoint here has a quorum of cosignatures");
  if (best.covers >= needed || allowsUnwitnessed) return undefined;
  if (best.size >= needed)
    return new Damage(
      "unwitnessed",
      best.covers,
      "this erased or repeated record rests on a later " +
        "one that is not here; add the files that follow the archive",
    );
  return new Damage(
    "unwitnessed",
    best.covers,
    "no quorum vouches for the records from there on, " +
      "so they are new or were rewritten; ask for a copy made after 'sealcell audit witness'",
  );
}

/**
 * Without a trust file, this checks only that the cosigned checkpoints agree with the records.
 * @param {WitnessClaim} claim @param {CheckRequest} request @returns {Promise<JsonObject>} members
 */
async function checkWitnessed(claim, request) {
  const [{ key, trust }, { keys, needed }] = [request, claim];
  const steps = await orDamage("witness", null, "a cosigned checkpoint", () =>
    listSteps(claim, request),
  );
  if (!trust) return {};
  const { logs } = trust.policy;
  if (logs.length > 0 && logs.every((log) => placeOfKey(log, keys, key) < 0))
    throw new Damage("key", null, "the trust file lists none of this log's keys");
  const stolen = [];
  for (const mark of trust.stolen) stolen.push(...(await checkStolenMark(mark, steps, claim, key)));
  const covered = (/** @type {Step} */ step) => Math.min(step.covers, needed);
  const best = [...steps].sort((a, b) => covered(b) - covered(a) || a.time - b.time).at(0);
  const witnessed = {
    records: best?.covers ?? 0,
    time: witnessTime(best?.time ?? 0),
    witnesses: best?.names.map(repaired) ?? [],
    steps: steps
      .slice(-MAX_LISTED_STEPS)
      .map(({ covers, time }) => ({ records: covers, time: witnessTime(time) })),
    ...(stolen.length > 0 && { stolen }),
  };
  const shortfall = shortfallInWitnesses(best, needed, trust);
  if (shortfall) throw Object.assign(shortfall, { members: { witnessed } });
  return { witnessed };
}
