// The records of a log, in order: the hash chain, the tree, rotations and each task's lifecycle.

/** WebCrypto hashes only what is in memory at once. */
const MAX_KEPT_SIZE = 256 << 20;

/** The place up to which records have moved to an archive, and the older ones that were kept. */
class Cut {
  /** @type {ArrayLike<number>[]} */
  parts = [];
  bytes = 0;
  nextSeq = 0;
  root = "";
  keptSha256 = "";
  isSignedFor = false;
  hasStubs = false;

  /** @param {number} size */
  constructor(size) {
    this.size = size;
  }

  /** @param {JsonObject} record @param {Uint8Array} line */
  keep(record, line) {
    if (record.seq < this.nextSeq || record.seq >= this.size)
      throw new Damage("archive", null, "a record kept from the archived part is missing or moved");
    if ((this.bytes += line.length + 1) > MAX_KEPT_SIZE)
      throw new CannotTell(
        "the records kept from the archived part are over the cap of " +
          counted(MAX_KEPT_SIZE, "byte"),
      );
    this.nextSeq = record.seq + 1;
    this.hasStubs ||= isStub(line);
    this.parts.push(line.slice(), [NEWLINE]);
  }

  /** @param {Tree} tree */
  async end(tree) {
    this.root = hex(await tree.root());
    this.keptSha256 = hex(await sha256(joinBytes(this.parts.splice(0))));
  }

  /**
   * An erasure that changed kept lines signs in the archive record's place.
   * @param {JsonObject} record
   */
  compare(record) {
    if (record.type === "erasure" && this.hasStubs && this.root)
      this.isSignedFor ||=
        record.kept?.root === this.root && record.kept.sha256 === this.keptSha256;
    if (record.type !== "archive" || this.size === 0 || record.end !== this.size) return;
    const [hasRoot, hasKept] = [record.root === this.root, record.kept_sha256 === this.keptSha256];
    this.isSignedFor ||= hasRoot && hasKept;
    if (!hasRoot || !(hasKept || this.hasStubs))
      throw new Damage(
        "archive",
        null,
        `what is left of the first ${this.size} records is not what record ${record.seq} says`,
      );
  }

  requireSignedFor() {
    if (this.size > 0 && !this.isSignedFor)
      throw new Damage(
        "archive",
        null,
        `no record says that the first ${this.size} were moved to an archive`,
      );
  }
}

class Chain {
  tree = new Tree();
  /** @type {string | null} the last record's hash; null if only a subtree's hash stood for it */
  prev = "0".repeat(64);
  keys = new KeyChain();
  tasks = new TaskTable();
  tenants = new TenantNumbers();
  erasures = new Erasures();
  cut = new Cut(0);
  /** how many records come before the first file */
  archived = 0;
  differsFromSince = false;
  /** @type {Unproven | null} */
  unproven = null;

  /** @param {CheckRequest} request */
  constructor(request) {
    this.request = request;
  }

  /** @param {Uint8Array} line */
  async take(line) {
    const seq = this.tree.size;
    const record = await orDamage("format", seq, "", () => parseRecord(line));
    if (record.seq !== seq)
      throw new Damage(
        "sequence",
        seq,
        `it is missing or moved: record ${record.seq} is in its place`,
      );
    if (this.prev !== null && record.prev !== this.prev)
      throw new Damage(
        "chain",
        Math.max(seq - 1, 0),
        seq === 0
          ? 'its "prev" is not all zeros'
          : `its hash is not the "prev" of record ${seq}, so one of the two was changed`,
      );
    await this.#follow(record, line);
    this.#noteListing(record);
    const leaf = await leafOf(record, line);
    this.prev = hex(leaf);
    await this.tree.append(leaf);
    await this.compareWithSince();
    return record;
  }

  /**
   * @param {Uint8Array} hash stands for `width` records that are not in the file
   * @param {number} width
   */
  async takeSubtree(hash, width) {
    const [start, { since }] = [this.tree.size, this.request];
    await this.tree.append(hash, width);
    this.prev = null;
    // Even at its very end: a gap there could hide all that the earlier export showed.
    if (since && since.size > start && since.size <= this.tree.size)
      throw new CannotTell(
        "the earlier checkpoint ends among records that are not in this file; " +
          "use that of an earlier export for the same tenant",
      );
  }

  /** @param {JsonObject} record one that is in the tree */
  #noteListing({ type, seq, kept_sha256: archived, kept }) {
    const digest = type === "archive" ? archived : type === "erasure" ? kept?.sha256 : null;
    if (this.unproven?.listedBy === Infinity && digest === this.unproven.sha256)
      this.unproven.listedBy = seq;
  }

  /** @param {Uint8Array} line an older record that follows a header @param {Segment} segment */
  async takeKept(line, segment) {
    const subject = "a record kept from the archived part";
    const record = await orDamage("format", null, subject, () => parseRecord(line));
    this.cut.keep(record, line);
    if (this.archived === this.tree.size) {
      await this.#follow(record, line);
      // Even with no task, a stub can vouch for the stubs that follow.
      if (record.task !== undefined || !["key_rotation", "archive"].includes(record.type))
        this.unproven ??= { first: record.seq, sha256: segment.keptSha256, listedBy: Infinity };
    } else if (isStub(line)) {
      // The file before this one had the same record, but perhaps whole. Later stubs need this one.
      await this.erasures.follow(record, line);
    }
  }

  /** @param {JsonObject} record @param {Uint8Array} line */
  async #follow(record, line) {
    await this.erasures.follow(record, line);
    if (record.type === "key_rotation")
      await orDamage("rotation", record.seq, "", () => this.keys.add(line));
    this.cut.compare(record);
    this.tasks.follow(record);
    this.tenants.follow(record, this.archived);
    this.request.onRecord(record, line);
  }

  /** @param {Segment} segment */
  async skipTo({ before, prev }) {
    const { since } = this.request;
    if (since && since.size > 0 && since.size < before.size)
      throw new CannotTell(
        "the earlier checkpoint ends among the archived records; add that archive",
      );
    this.tree = new Tree(before.size, before.peaks);
    this.prev = prev;
    this.archived = before.size;
    await this.compareWithSince();
  }

  /** If the given key comes later in the log, only the log's end can tell a fork from a forgery. */
  async compareWithSince() {
    const { since, key } = this.request;
    if (since?.size !== this.tree.size) return;
    this.differsFromSince = !sameBytes(await this.tree.root(), since.root);
    if (!this.differsFromSince) return;
    try {
      await this.keys.verify(since, key);
    } catch (error) {
      if (error instanceof Invalid) return;
      throw error;
    }
    throw forkFrom(since);
  }

  /** @param {Checkpoint} since */
  async #finishSince(since) {
    const end = this.tree.size < since.size ? this.tree.size : null;
    await orDamage("signature", end, "the earlier checkpoint", () =>
      this.keys.verify(since, this.request.key),
    );
    if (end !== null)
      throw new Damage(
        "rollback",
        end,
        `the log ends there, but the earlier checkpoint signs ${counted(since.size, "record")}`,
      );
    if (this.differsFromSince) throw forkFrom(since);
  }

  /**
   * @param {number} signedSize
   * @param {Pick<WitnessClaim, "checkpoint" | "cosigned">} cosignatures where the file has them
   * @returns {Promise<Findings>}
   */
  async finish(signedSize, cosignatures) {
    const { size } = this.tree;
    const sizes = `the log has ${counted(size, "record")}, and ${signedSize} are signed`;
    if (size < signedSize) throw new Damage("truncated", size, `it is missing: ${sizes}`);
    if (size > signedSize) throw new Damage("unsigned", signedSize, `nothing signs it: ${sizes}`);
    const erasures = this.erasures.finish();
    this.cut.requireSignedFor();
    if (this.request.since) await this.#finishSince(this.request.since);
    const signer = this.keys.signerAt(this.request.key, Infinity);
    const head = { size, root: await this.tree.root() };
    const { keys, unproven } = this;
    const claim = { head, needed: size, keys, signer, unproven, erasures: this.erasures };
    const witnessed = await checkWitnessed({ ...claim, ...cosignatures }, this.request);
    const archived = this.archived > 0 && { archived: this.archived };
    return {
      members: { records: size, ...archived, ...this.tasks.members(), erasures, ...witnessed },
      needed: size,
      signer: signer.text,
      snapshots: [],
    };
  }
}

/** @param {Checkpoint} since */
function forkFrom(since) {
  return new Damage(
    "fork",
    null,
    `the first ${since.size} records are not those that the earlier checkpoint signs`,
  );
}
