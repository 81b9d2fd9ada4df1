// An export and its checkpoint, archives, or both in a row. They are read once, a line at a time.

class LogCheck {
  /** @type {Segment | null} the latest header */
  segment = null;
  /** an earlier header had a newer key than that one */
  isSuperseded = false;
  carried = new CarriedErasures();
  keptToCome = 0;
  /** @type {Key | null} of the first archive */
  firstSigner = null;

  /** @param {CheckRequest} request */
  constructor(request) {
    this.request = request;
    this.chain = new Chain(request);
  }

  get archiveEnd() {
    return this.segment?.seal?.end ?? 0;
  }

  /** Returns false where the records are not those that the checkpoint signs. */
  async #readAll() {
    const { files, onRead } = this.request;
    const mayStartFile = () => [0, this.archiveEnd].includes(this.chain.tree.size);
    await this.chain.compareWithSince();
    if (!(await this.#checkRoots())) return false;
    for await (const line of readLines(files, mayStartFile, onRead)) {
      if (startsWithMark(line, SEGMENT_MARK)) await this.#takeHeader(line);
      else if (this.keptToCome > 0) await this.#takeKept(line);
      else await this.chain.take(line);
      if (!(await this.#checkRoots())) return false;
    }
    this.#requireWholeSegment();
    return true;
  }

  async #checkRoots() {
    const { tree, keys } = this.chain;
    const [seal, { checkpoint }] = [this.segment?.seal, this.request];
    if (seal?.end === tree.size) {
      if (hex(await tree.root()) !== seal.root)
        throw new Damage("archive", null, "the records are not those that the archive signs");
      // Otherwise a retired key could copy in its own rotation, and pose as its successor.
      if (!this.isSuperseded && !keys.endsWith(seal.key)) throw retiredSigner();
    }
    return checkpoint?.size !== tree.size || sameBytes(await tree.root(), checkpoint.root);
  }

  #requireWholeSegment() {
    const { size } = this.chain.tree;
    if (size < this.archiveEnd || this.keptToCome > 0)
      throw new Damage("truncated", size, "the file is shorter than its first line says");
  }

  /**
   * An erasure signs its archive again, perhaps with a newer key than the archives after it have.
   * Their signatures then count for nothing, so a later file or a checkpoint must cover them.
   * @param {Uint8Array} line
   */
  async #parseHeader(line) {
    const { keys } = this.chain;
    const alone = this.carried.signer && (await parseSegment(line, new KeyChain()));
    const signer = alone?.seal?.key;
    this.isSuperseded = Boolean(signer && keys.admits(signer) && !keys.endsWith(signer));
    if (alone && this.isSuperseded) return alone;
    const segment = await parseSegment(line, keys);
    if (segment.seal?.erasures) this.carried.add(segment.seal.erasures, segment.seal.key);
    return segment;
  }

  /** @param {Uint8Array} line */
  async #takeHeader(line) {
    const { chain } = this;
    this.#requireWholeSegment();
    const segment = await orDamage("archive", null, "a file's first line", () =>
      this.#parseHeader(line),
    );
    const { seal, before } = (this.segment = segment);
    if (!seal && before.size === 0) throw new Damage("format", chain.tree.size, "it is no record");
    this.firstSigner ??= seal?.key ?? null;
    if (seal && chain.keys.links.length === 0 && seal.key.text !== this.firstSigner?.text)
      throw new Damage("signature", null, "the archives are not of one log");
    if (chain.tree.size === 0 && before.size > 0) await chain.skipTo(segment);
    if (before.size !== chain.tree.size)
      throw new Damage(
        "sequence",
        chain.tree.size,
        `it is missing or moved: the next file starts at record ${before.size}`,
      );
    chain.cut.requireSignedFor();
    chain.cut = new Cut(before.size);
    this.keptToCome = segment.kept;
    if (segment.kept === 0) await this.#endKept();
  }

  /** @param {Uint8Array} line */
  async #takeKept(line) {
    await this.chain.takeKept(line, /** @type {Segment} */ (this.segment));
    if (--this.keptToCome === 0) await this.#endKept();
  }

  async #endKept() {
    const { cut, tree, prev } = this.chain;
    const segment = /** @type {Segment} */ (this.segment);
    await cut.end(tree);
    cut.isSignedFor = segment.seal !== null;
    if (
      cut.keptSha256 !== segment.keptSha256 ||
      prev !== segment.prev ||
      cut.root !== hex(await segment.before.root())
    )
      throw new Damage(
        "archive",
        null,
        `the line that stands for the first ${cut.size} records disagrees with them`,
      );
  }

  #checkArchiveSigners() {
    const [{ keys, tree }, { key }, signer] = [this.chain, this.request, this.firstSigner];
    if (!signer) return;
    const isRotated = keys.links.length > 0;
    if (isRotated ? !keys.admits(signer) || !keys.admits(key) : signer.text !== key.text)
      throw new Damage(
        "signature",
        null,
        "the archive is not signed by the key that you gave; " +
          "if the key was rotated since, give an earlier one",
      );
    // An archive names later keys too, and they vouch for nothing past its end.
    if (tree.size > this.archiveEnd && tree.size < keys.newestFirstSize)
      throw new Damage(
        "truncated",
        tree.size,
        "the log ends before a rotation that an archive names",
      );
  }

  async run() {
    const [{ chain }, { checkpoint, key }] = [this, this.request];
    const hasSignedRoot = await this.#readAll();
    // Which key must have signed is known only now that the rotations have been read.
    if (checkpoint) {
      const end = chain.tree.size < checkpoint.size ? chain.tree.size : null;
      const short = end === null ? "" : "the export ends there, perhaps before a rotation; ";
      await orDamage("signature", end, `${short}the checkpoint`, () =>
        chain.keys.verify(checkpoint, key),
      );
    }
    if (!hasSignedRoot)
      throw new Damage(
        "root",
        null,
        "the records are not those that the checkpoint signs: " +
          "the last one was changed, or the chain was rewritten",
      );
    this.#checkArchiveSigners();
    if (!checkpoint) return this.#finishArchive();
    return chain.finish(checkpoint.size, { checkpoint, cosigned: undefined });
  }

  async #finishArchive() {
    const [{ chain, carried }, { since, onRecord }] = [this, this.request];
    if (this.archiveEnd === 0)
      throw new CannotTell("an export is not signed by itself; add its checkpoint");
    if (since && since.size > this.archiveEnd)
      throw new CannotTell("the archive ends before the checkpoint does; add the rest of the log");
    if (this.isSuperseded) throw retiredSigner();
    // Only the newest key may vouch for stubs: an older one could alter what that one signed.
    if (carried.signer && chain.keys.endsWith(carried.signer))
      for (const { record, line } of await carried.after(chain.tree.size)) {
        await chain.erasures.follow(record, line);
        onRecord(record, line);
      }
    return chain.finish(this.archiveEnd, {
      checkpoint: null,
      cosigned: this.segment?.seal?.cosigned,
    });
  }
}

function retiredSigner() {
  return new Damage("signature", null, "the archive is signed by a key that the log had retired");
}

/** @param {CheckRequest} request */
function checkLog(request) {
  return new LogCheck(request).run();
}
