// One tenant's export: its records in order, hashes for the records between them, and its policies.

const TENANT_MARK = utf8('{"$tenant_export":');
const GAP_MARK = utf8('{"$gap":');
const POLICY_MARK = utf8('{"$policy":');
const TENANT_EXPORT_VERSION = 1;
const TENANT_HEADER_MEMBERS = ["$tenant_export", "archived", "checkpoint", "tenant"];
const MAX_SHOWN_POLICIES = 200;

/** @param {Uint8Array} line @param {string} subject */
function parseExportLine(line, subject) {
  return orDamage("format", null, subject, () => parseSmallCanonical(line));
}

/**
 * Nothing signs the header as a whole, so an unknown member could only mislead.
 * @param {Uint8Array} line
 */
async function parseTenantHeader(line) {
  const header = await parseExportLine(line, "the first line");
  const { $tenant_export: version, archived, checkpoint: note, tenant, cosigned } = header;
  if (isCount(version) && version > TENANT_EXPORT_VERSION) throw laterFormat();
  if (
    version !== TENANT_EXPORT_VERSION ||
    !isName(note) ||
    !isName(tenant) ||
    !isCount(archived) ||
    !hasExactly(without(header, "cosigned"), TENANT_HEADER_MEMBERS)
  )
    throw new Damage("format", null, "the file does not begin as a tenant's export does");
  const checkpoint = await orDamage("signature", null, "the checkpoint", () =>
    parseCheckpoint(note),
  );
  return { tenant, archived, checkpoint, cosigned };
}

/**
 * The largest full subtree that starts at `start` and ends by `end`.
 * @param {number} start @param {number} end
 */
function gapWidth(start, end) {
  let width = 1;
  while (start % (2 * width) === 0 && start + 2 * width <= end) width *= 2;
  return width;
}

class TenantExportCheck {
  /** @type {Set<string>} */
  policyDigests = new Set();
  /** @type {string[]} */
  snapshots = [];
  /** the digest of a policy that the next record must name */
  offered = "";
  /** @type {JsonObject | null} the last line, if it is the record of an export */
  closing = null;
  records = 0;
  inArchivedPart = 0;
  /** @type {number | null} */
  firstLiveNumber = null;

  /** @param {Chain} chain @param {Awaited<ReturnType<typeof parseTenantHeader>>} header */
  constructor(chain, header) {
    this.chain = chain;
    this.header = header;
    chain.archived = header.archived;
  }

  /** @param {Uint8Array} line */
  async take(line) {
    this.closing = null;
    if (startsWithMark(line, TENANT_MARK))
      throw new Damage("format", null, "the file holds a second export");
    const [isGap, isPolicy] = [startsWithMark(line, GAP_MARK), startsWithMark(line, POLICY_MARK)];
    if (!isGap && !isPolicy) return this.#takeRecord(line);
    if (this.offered) throw misplacedPolicy(this.offered);
    return isGap ? this.#takeGap(line) : this.#takePolicy(line);
  }

  /** @param {Uint8Array} line */
  async #takeGap(line) {
    const { chain } = this;
    const gap = await parseExportLine(line, "a line that stands for others' records");
    const misfit = new Damage(
      "format",
      null,
      "the hashes that stand for others' records do not " +
        "fit their gap: they were changed, or a line before them is missing",
    );
    if (
      !hasExactly(gap, ["$gap", "end"]) ||
      !isCount(gap.end) ||
      gap.end <= chain.tree.size ||
      chain.prev === null
    )
      throw misfit;
    for (const text of listOrEmpty(gap.$gap)) {
      const hash = fromBase64(text, 32);
      if (!hash || chain.tree.size === gap.end) throw misfit;
      await chain.takeSubtree(hash, gapWidth(chain.tree.size, gap.end));
    }
    if (chain.tree.size !== gap.end) throw misfit;
  }

  /** @param {Uint8Array} line */
  async #takePolicy(line) {
    const policy = await parseExportLine(line, "a policy's line");
    if (!hasExactly(policy, ["$policy"]) || typeof policy.$policy !== "string")
      throw new Damage("format", null, "a policy's line is not valid");
    this.offered = await sha256Hex(policy.$policy);
    if (this.policyDigests.has(this.offered)) throw misplacedPolicy(this.offered);
    this.policyDigests.add(this.offered);
    if (this.snapshots.length < MAX_SHOWN_POLICIES) this.snapshots.push(policy.$policy);
  }

  /** @param {Uint8Array} line */
  async #takeRecord(line) {
    const record = await this.chain.take(line);
    const digest = policyDigestOf(record);
    if (this.offered && this.offered !== digest) throw misplacedPolicy(this.offered);
    this.offered = "";
    // An erasure may have deleted the snapshot that a stub names.
    if (digest && !isStub(line) && !this.policyDigests.has(digest))
      throw new Damage("snapshot", record.seq, `its policy ${digest} is missing`);
    if (record.type === "key_rotation" && !tenantOf(record)) return;
    if (tenantOf(record) !== this.header.tenant)
      throw new Damage("foreign", record.seq, `it is not a record of tenant ${this.header.tenant}`);
    this.records++;
    if (record.tenant_seq === undefined) return;
    if (record.seq < this.header.archived) this.inArchivedPart++;
    else this.firstLiveNumber ??= record.tenant_seq;
    if (record.type === "tenant_export") this.closing = record;
  }

  /** The closing record has the tenant's last number, so nothing can be missing before it. */
  async #checkEnding() {
    const [{ tree, keys, request }, { checkpoint }] = [this.chain, this.header];
    if (!this.closing || tree.size < checkpoint.size)
      throw new Damage(
        "truncated",
        null,
        "the file does not end with the record of this export, " +
          "so the tenant's last records may be missing",
      );
    await orDamage("signature", null, "the checkpoint", () => keys.verify(checkpoint, request.key));
    if (tree.size !== checkpoint.size || !sameBytes(await tree.root(), checkpoint.root))
      throw new Damage(
        "root",
        null,
        "the records and hashes are not those that the checkpoint signs",
      );
    return this.closing;
  }

  /**
   * Numbers may skip in the archived part, so the closing record counts that part.
   * @param {JsonObject} closing
   */
  #checkArchivedPart({ numbered_from: numberedFrom, archived }) {
    const { before, records, omitted } = archived ?? {};
    if (![numberedFrom, before, records, omitted].every(isCount))
      throw new Damage("format", null, "the record of this export is not valid");
    if (before !== this.header.archived)
      throw new Damage("archive", null, "the first line and the last disagree on what is archived");
    if (this.firstLiveNumber !== records || this.inArchivedPart + omitted !== records)
      throw new Damage(
        "tenant_seq",
        null,
        `the records left out are not the ${omitted} that are archived`,
      );
    const complete = omitted === 0 && numberedFrom === 0;
    return { complete, omitted, numbered_from: numberedFrom, archived: before };
  }

  /** @returns {Promise<Findings>} */
  async finish() {
    const { tenant, checkpoint, cosigned } = this.header;
    const closing = await this.#checkEnding();
    const totals = this.#checkArchivedPart(closing);
    const findings = await this.chain.finish(checkpoint.size, { checkpoint, cosigned });
    const members = {
      ...without(findings.members, "archived"),
      records: this.records,
      tenant_export: { tenant, time: closing.time, size: checkpoint.size, ...totals },
    };
    return { ...findings, members, snapshots: this.snapshots, policies: this.policyDigests.size };
  }
}

/** @param {string} digest */
function misplacedPolicy(digest) {
  return new Damage("snapshot", null, `the policy ${digest} is changed, repeated or out of place`);
}

/** @param {CheckRequest} request */
async function checkTenantExport(request) {
  const chain = new Chain(request);
  /** @type {TenantExportCheck | null} */
  let check = null;
  await chain.compareWithSince();
  for await (const line of readLines(request.files, () => !check, request.onRead))
    if (check) await check.take(line);
    else check = new TenantExportCheck(chain, await parseTenantHeader(line));
  if (!check) throw new Damage("format", null, "the file is empty");
  return check.finish();
}
