// Verifier keys, checkpoints, and the chain of keys that rotations make.

/** @typedef {{name: string, id: Uint8Array, publicKey: Uint8Array, text: string}} Key */
/**
 * @typedef {object} Checkpoint
 * @property {string} origin
 * @property {number} size
 * @property {Uint8Array} root
 * @property {number} bytes of the whole note
 * @property {string} body the signed text
 * @property {string[]} signatures each line, after its dash
 */

const MAX_NAME_SIZE = 255;
const MAX_ROTATIONS = 10000;
const MAX_SMALL_VALUES = 16384;
const SIGNATURE_MARK = "\u2014 ";

/** @param {unknown} text @returns {Promise<Key>} */
async function parseKey(text, algorithm = 1) {
  const form = /^([^+ \t\r\n\0\p{Surrogate}]+)\+([0-9a-fA-F]{8})\+([^]*)$/u;
  const [, name, givenId, spaced] = form.exec(typeof text === "string" ? text : "") ?? [];
  const encoded = spaced?.replace(/[ \t\r\n]/g, "");
  const material = fromBase64(encoded, 33);
  if (material?.[0] !== algorithm || utf8(name).length > MAX_NAME_SIZE)
    throw new Invalid("it is not NAME+ID+KEY, as 'sealcell audit key' prints it");
  const id = (await sha256(utf8(`${name}\n`), material)).subarray(0, 4);
  if (hex(id) !== givenId.toLowerCase()) throw new Invalid("its id does not match the rest of it");
  return { name, id, publicKey: material.subarray(1), text: `${name}+${hex(id)}+${encoded}` };
}

/** @param {string} note @returns {Checkpoint} */
function parseCheckpoint(note) {
  const [origin, size, encodedRoot] = note.split("\n", 3);
  const root = fromBase64(encodedRoot, 32);
  if (/[\0-\x09\x0b-\x1f\p{Surrogate}]/u.test(note))
    throw new Invalid("it is not UTF-8 text without control characters");
  if (!origin || utf8(origin).length > MAX_NAME_SIZE) throw new Invalid("line 1 names no log");
  if (!/^(0|[1-9][0-9]{0,17})$/.test(size)) throw new Invalid("line 2 is not a number of records");
  if (!root) throw new Invalid("line 3 is not a SHA-256 hash in base64");
  const gap = note.indexOf("\n\n");
  const lines = gap < 0 ? [] : note.slice(gap + 2).split("\n");
  if (lines.pop() || lines.length === 0 || !lines.every((line) => line.startsWith(SIGNATURE_MARK)))
    throw new Invalid("it does not end with a blank line and signatures");
  const signatures = lines.map((line) => line.slice(SIGNATURE_MARK.length));
  const body = note.slice(0, gap + 1);
  return { origin, size: Number(size), root, bytes: utf8(note).length, body, signatures };
}

/**
 * The first line that claims to be the key's decides.
 * @param {Checkpoint} checkpoint @param {Key} key
 */
async function isCheckpointSignedBy({ signatures, body }, { name, id, publicKey }) {
  for (const line of signatures) {
    const bytes = line.startsWith(`${name} `) && fromBase64(line.slice(name.length + 1), 4 + 64);
    if (bytes && sameBytes(bytes.subarray(0, 4), id))
      return isSignedBy(publicKey, bytes.subarray(4), utf8(body));
  }
  return false;
}

/**
 * For a line that is read before anything vouches for it.
 * @param {Uint8Array} line
 */
function parseSmall(line) {
  if (measureJson(line).values > MAX_SMALL_VALUES) throw new Invalid("it has too many values");
  return parseObject(fromUtf8(line));
}

/** Each key vouches for its neighbours. With no rotation, the chain is empty. */
class KeyChain {
  /** @type {{key: Key, firstSize: number}[]} */
  links = [];
  /** @type {Map<string, number>} each key's place in `links` */
  places = new Map();
  /** @type {string | null} */
  origin = null;

  /**
   * Takes a rotation record. One that the chain has changes nothing.
   * @param {Uint8Array} line
   */
  async add(line) {
    const record = parseSmall(line);
    if (record.type !== "key_rotation" || !isName(record.origin) || !isCount(record.seq))
      throw new Invalid("it is not a key rotation");
    const [oldKey, newKey] = [await parseKey(record.old_key), await parseKey(record.new_key)];
    const bare = canonical(without(record, "old_signature", "new_signature"));
    const message = utf8(`sealcell key rotation v1\n${bare}`);
    if (!(await isSignedBy(oldKey.publicKey, fromBase64(record.old_signature), message)))
      throw new Invalid("the key rotation is not signed by the old key");
    if (!(await isSignedBy(newKey.publicKey, fromBase64(record.new_signature), message)))
      throw new Invalid("the key rotation is not signed by the new key");
    if (this.links.length === 0) this.#link(oldKey, 0);
    if ((this.origin ??= record.origin) !== record.origin)
      throw new Invalid("the key rotation is of another log");
    this.#extend(oldKey, newKey, record.seq + 1);
  }

  /** @param {Key} oldKey @param {Key} newKey @param {number} firstSize */
  #extend(oldKey, newKey, firstSize) {
    const known = this.places.get(newKey.text);
    if (known !== undefined) {
      if (this.links[known].firstSize === firstSize && this.places.get(oldKey.text) === known - 1)
        return;
      throw new Invalid("the key rotation brings back a key that the log has had");
    }
    if (!this.endsWith(oldKey) || firstSize <= this.newestFirstSize)
      throw new Invalid("the key rotation does not retire the key that was in use");
    if (this.links.length > MAX_ROTATIONS)
      throw new Invalid(`the log has more than ${counted(MAX_ROTATIONS, "key rotation")}`);
    this.#link(newKey, firstSize);
  }

  /** @param {Key} key @param {number} firstSize */
  #link(key, firstSize) {
    this.places.set(key.text, this.links.length);
    this.links.push({ key, firstSize });
  }

  get newestFirstSize() {
    return this.links.at(-1)?.firstSize ?? 0;
  }

  /**
   * Whether no rotation shows the key to be a stranger.
   * @param {Key} key
   */
  admits(key) {
    return this.links.length === 0 || this.places.has(key.text);
  }

  /** @param {Key} key */
  endsWith(key) {
    return (this.links.at(-1)?.key ?? key).text === key.text;
  }

  /**
   * The only key that may sign at this size.
   * @param {Key} trusted @param {number} size
   */
  signerAt(trusted, size) {
    return this.links.findLast((link) => link.firstSize <= size)?.key ?? trusted;
  }

  /** @param {Checkpoint} checkpoint @param {Key} trusted */
  async verify(checkpoint, trusted) {
    if (!this.admits(trusted)) throw new Invalid("the key that you gave is not one of this log's");
    if (this.origin !== null && this.origin !== checkpoint.origin)
      throw new Invalid(`it is of the log ${checkpoint.origin}, not ${this.origin}`);
    if (await isCheckpointSignedBy(checkpoint, this.signerAt(trusted, checkpoint.size))) return;
    throw new Invalid(
      this.links.length === 0
        ? "it was changed, or is not signed by the key that you gave"
        : `it was changed, or is not signed by the key that the log had at size ${checkpoint.size}`,
    );
  }
}
