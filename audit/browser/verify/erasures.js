// Erased records. A stub carries the leaf hash of the record that it replaces, so the tree does not
// sign the stub. An erasure record has the SHA-256 of a task's first stub, and each stub that of
// the next.

const STUB_MARK = utf8('{"$erased":');
const NEVER_ERASED = ["erasure", "archive", "key_rotation", "tenant_export"];
const MAX_ERASURE_SIZE = 64 << 10;
const MAX_CALLER_SIZE = 1024;
const MAX_CARRIED_SIZE = 64 << 20;
const CARRIED_ENTRY_OVERHEAD = 64;
const MAX_LISTED_ERASURES = 1000;
const MAX_ERASURES = 500000;

/** @param {Uint8Array} line */
function isStub(line) {
  return startsWithMark(line, STUB_MARK);
}

/**
 * The leaf that a well-formed stub carries, or null.
 * @param {JsonObject} record @param {Uint8Array} line
 */
function carriedLeaf(record, line) {
  if (!isStub(line) || record.$erased !== 1 || !isCount(record.erased_by)) return null;
  return record.next === undefined || hashFromHex(record.next) ? hashFromHex(record.hash) : null;
}

/** @param {JsonObject} record @param {Uint8Array} line */
async function leafOf(record, line) {
  return carriedLeaf(record, line) ?? leafHash(line);
}

class Erasures {
  /** @type {Set<string>} the digests that earlier stubs gave as `next` */
  expected = new Set();
  /** @type {Map<string, number>} the seq of each first stub, by its erasure's seq and its digest */
  open = new Map();
  /** @type {{firstStub: number, record: number}[]} the erasures that signed for stubs */
  spans = [];
  count = 0;
  /** @type {JsonObject[]} */
  listed = [];

  /**
   * Takes each line in order.
   * @param {JsonObject} record @param {Uint8Array} line
   */
  async follow(record, line) {
    if (isStub(line)) await this.#takeStub(record, line);
    else if (record.type === "erasure") this.#takeErasure(record, line);
    if (this.spans.length > MAX_ERASURES || this.open.size + this.expected.size > 2 * MAX_ERASURES)
      throw new Damage("erasure", record.seq, `it is past the cap of ${MAX_ERASURES} erasures`);
  }

  /** @param {JsonObject} stub @param {Uint8Array} line */
  async #takeStub(stub, line) {
    if (!carriedLeaf(stub, line) || stub.erased_by <= stub.seq || NEVER_ERASED.includes(stub.type))
      throw new Damage("erasure", stub.seq, "it is not a valid stub of an erased record");
    const digest = hex(await sha256(line));
    if (!this.expected.delete(digest)) this.open.set(`${stub.erased_by} ${digest}`, stub.seq);
    if (stub.next) this.expected.add(stub.next);
  }

  /** @param {JsonObject} erasure @param {Uint8Array} line */
  #takeErasure(erasure, line) {
    const { seq, time, tenant_name: tenant, erased_task: task, reason, stubs, heads } = erasure;
    const caller = erasure.caller ?? null;
    if (
      line.length > MAX_ERASURE_SIZE ||
      utf8(JSON.stringify(caller)).length > MAX_CALLER_SIZE ||
      ![tenant, task, reason].every(isName) ||
      !isCount(stubs) ||
      !Array.isArray(heads)
    )
      throw new Damage("erasure", seq, "it is not a valid erasure record");
    if (this.count++ >= MAX_LISTED_ERASURES) this.listed.pop();
    this.listed.unshift({ record: seq, time, tenant, task, reason, caller, stubs });
    let firstStub = Infinity;
    for (const head of heads.filter(hashFromHex)) {
      firstStub = Math.min(firstStub, this.open.get(`${seq} ${head}`) ?? Infinity);
      this.open.delete(`${seq} ${head}`);
    }
    if (firstStub < Infinity) this.spans.push({ firstStub, record: seq });
  }

  /**
   * How many records a checkpoint of this size vouches for. It has a stub's hash, but only the
   * erasure record vouches for the stub's text.
   * @param {number} size
   */
  vouchedFor(size) {
    const later = this.spans.filter(({ record }) => record >= size);
    return later.reduce((low, { firstStub }) => Math.min(low, firstStub), size);
  }

  /** Requires that every stub has met its erasure record, and returns the verdict's member. */
  finish() {
    const lowest = [...this.open.values()].reduce((low, seq) => Math.min(low, seq), Infinity);
    if (lowest < Infinity)
      throw new Damage(
        "erasure",
        lowest,
        "it is the stub of an erased record, but no erasure record signs it",
      );
    return { count: this.count, records: this.listed };
  }
}

/** The erasure records that archives' headers carry, since they come after an archive's end. */
class CarriedErasures {
  /** @type {Set<string>} */
  lines = new Set();
  bytes = 0;
  /** @type {Key | null} */
  signer = null;

  /**
   * Drops the lines that another key signed for.
   * @param {string[]} lines @param {Key} signer
   */
  add(lines, signer) {
    if (signer.text !== this.signer?.text) [this.lines, this.bytes] = [new Set(), 0];
    this.signer = signer;
    for (const line of lines) {
      if (!this.lines.has(line)) this.bytes += utf8(line).length + CARRIED_ENTRY_OVERHEAD;
      this.lines.add(line);
    }
    if (this.bytes > MAX_CARRIED_SIZE)
      throw new CannotTell(
        "the erasure records in the archives' first lines are over the cap of " +
          `${counted(MAX_CARRIED_SIZE, "byte")}; give fewer archives at once`,
      );
  }

  /**
   * Those that are not among the first `size` records, in order.
   * @param {number} size
   */
  async after(size) {
    const subject = "an erasure record in the archive's first line";
    const all = await orDamage("erasure", null, subject, () =>
      [...this.lines].map(utf8).map((line) => {
        const record = parseRecord(line);
        if (record.type !== "erasure") throw new Invalid("it is of another type");
        return { record, line };
      }),
    );
    return all
      .filter(({ record }) => record.seq >= size)
      .sort((a, b) => a.record.seq - b.record.seq);
  }
}
