// Trust files (C2SP tlog-policy), and cosignatures (C2SP tlog-cosignature).

const MAX_TRUST_FILE_SIZE = 1 << 20;
const TRUST_CAPS = { log: 4096, witness: 64, group: 64, quorum: 1 };
const COSIGNATURE_ALGORITHM = 4;
const MAX_COSIGNATURE_TIME = 253402300799; // the last second that RFC 3339 can write

/**
 * When the witness first cosigned the checkpoint, in seconds since 1970, or Infinity.
 * @param {Checkpoint} checkpoint @param {Key} key
 */
async function cosignatureTime(checkpoint, key) {
  let earliest = Infinity;
  for (const line of checkpoint.signatures) {
    const encoded = line.startsWith(`${key.name} `) ? line.slice(key.name.length + 1) : "";
    if (!sameBytes(fromBase64(encoded.slice(0, 8), 6)?.subarray(0, 4) ?? [], key.id)) continue;
    const bytes = fromBase64(encoded, 4 + 8 + 64);
    const time = bytes ? Number(new DataView(bytes.buffer).getBigUint64(4)) : 0;
    const message = utf8(`cosignature/v1\ntime ${time}\n${checkpoint.body}`);
    if (
      !bytes ||
      time === 0 ||
      time > MAX_COSIGNATURE_TIME ||
      !(await isSignedBy(key.publicKey, bytes.subarray(12), message))
    )
      throw new Invalid(`the cosignature of ${key.name} is wrong`);
    earliest = Math.min(earliest, time);
  }
  return earliest;
}

class TrustPolicy {
  /** @type {Key[]} */
  logs = [];
  /** @type {Map<string, Key>} */
  witnesses = new Map();
  /** @type {Map<string, {threshold: number, members: string[]}>} each after its members */
  groups = new Map();
  /** a witness or a group, or "none" */
  quorum = "";
  /** @type {Set<string>} */
  #grouped = new Set();
  #counts = { log: 0, witness: 0, group: 0, quorum: 0 };

  /** @param {string} text */
  static async parse(text) {
    const policy = new TrustPolicy();
    for (const [at, line] of text.split("\n").entries())
      try {
        await policy.#readLine(line);
      } catch (error) {
        throw error instanceof Invalid ? new Invalid(`line ${at + 1}: ${error.message}`) : error;
      }
    if (!policy.quorum) throw new Invalid("it has no line 'quorum NAME'");
    return policy;
  }

  /** @param {string} line */
  async #readLine(line) {
    if (/[\0-\x08\x0a-\x1f\x7f]/.test(line)) throw new Invalid("it has a control character");
    const [keyword, ...words] = line.split(/[ \t]/).filter(Boolean);
    if (keyword === undefined || keyword.startsWith("#")) return;
    if (keyword === "log" && [1, 2].includes(words.length)) await this.#addLog(words);
    else if (keyword === "witness" && [2, 3].includes(words.length)) await this.#addWitness(words);
    else if (keyword === "group" && words.length >= 3) this.#addGroup(words);
    else if (keyword === "quorum" && words.length === 1) this.#setQuorum(words);
    else throw new Invalid("it is not a whole log, witness, group or quorum line");
    if (++this.#counts[keyword] > TRUST_CAPS[keyword])
      throw new Invalid(
        `a trust file has at most ${counted(TRUST_CAPS[keyword], `${keyword} line`)}`,
      );
  }

  /**
   * Names do not count: one secret under two would meet a quorum of two.
   * @param {Key} key @param {Key[]} others
   */
  #requireNewKey(key, others) {
    if (others.some((other) => sameBytes(other.publicKey, key.publicKey)))
      throw new Invalid("an earlier line has this public key");
    return key;
  }

  /** @param {string} name */
  #isDefined(name) {
    return this.witnesses.has(name) || this.groups.has(name);
  }

  /** @param {string} name */
  #requireNewName(name) {
    if (name === "none" || this.#isDefined(name)) throw new Invalid(`the name '${name}' is taken`);
    return name;
  }

  /** @param {string[]} words */
  async #addLog([key]) {
    this.logs.push(this.#requireNewKey(await parseKey(key), this.logs));
  }

  /** @param {string[]} words */
  async #addWitness([name, text]) {
    const key = await parseKey(text, COSIGNATURE_ALGORITHM);
    this.#requireNewKey(key, [...this.witnesses.values()]);
    this.witnesses.set(this.#requireNewName(name), key);
  }

  /** @param {string[]} words */
  #addGroup([name, given, ...members]) {
    const number = /^[0-9]+$/.test(given) ? Number(given) : 0;
    const threshold = given === "all" ? members.length : given === "any" ? 1 : number;
    if (threshold < 1 || threshold > members.length)
      throw new Invalid(`the threshold is not all, any, or a number from 1 to ${members.length}`);
    for (const member of members) {
      if (!this.#isDefined(member)) throw new Invalid(`no earlier line defines '${member}'`);
      if (this.#grouped.has(member)) throw new Invalid(`'${member}' is already in a group`);
      this.#grouped.add(member);
    }
    this.groups.set(this.#requireNewName(name), { threshold, members });
  }

  /** @param {string[]} words */
  #setQuorum([name]) {
    if (name !== "none" && !this.#isDefined(name))
      throw new Invalid(`no earlier line defines '${name}'`);
    this.quorum = name;
  }

  /**
   * Who cosigned, and when the quorum was first met: Infinity if never, and 0 for "quorum none".
   * @param {Checkpoint} checkpoint
   */
  async judge(checkpoint) {
    const times = new Map([["none", 0]]);
    const timeOfName = (/** @type {string} */ name) => times.get(name) ?? Infinity;
    for (const [name, key] of this.witnesses)
      times.set(name, await cosignatureTime(checkpoint, key));
    for (const [name, { threshold, members }] of this.groups)
      times.set(name, members.map(timeOfName).sort((a, b) => Math.sign(a - b) || 0)[threshold - 1]);
    const names = [...this.witnesses.keys()].filter((name) => timeOfName(name) < Infinity);
    return { time: timeOfName(this.quorum), names };
  }
}
