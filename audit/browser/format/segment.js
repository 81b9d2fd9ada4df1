// The first line of an archive, or of an export whose start was archived.

/**
 * @typedef {object} Segment
 * @property {Tree} before the tree of the records that come before the file
 * @property {string} prev
 * @property {number} kept
 * @property {string} keptSha256
 * @property {Seal | null} seal only an archive has one
 */
/** @typedef {{end: number, root: string, key: Key, erasures?: string[], cosigned: unknown}} Seal */

const SEGMENT_MARK = utf8('{"$segment":');
const SEGMENT_VERSION = 2;
const SEGMENT_MEMBERS = ["$segment", "first", "peaks", "prev", "kept", "kept_sha256"];

/** @param {Uint8Array} line @param {Uint8Array} mark */
function startsWithMark(line, mark) {
  return line.length > mark.length && sameBytes(line.subarray(0, mark.length), mark);
}

/** @param {Uint8Array} line a header, which is read before anything vouches for it */
function parseSmallCanonical(line) {
  if (line.length > MAX_RECORD_SIZE || measureJson(line).values > MAX_SMALL_VALUES)
    throw new Invalid("it is too large");
  return parseCanonical(line);
}

/** @param {JsonObject} header @param {KeyChain} keys gains the archive's rotations */
async function parseSeal(header, keys) {
  const key = await parseKey(header.key);
  const message = utf8(`sealcell archive v1\n${canonical(without(header, "signature"))}`);
  const isSigned = await isSignedBy(key.publicKey, fromBase64(header.signature), message);
  if (!isSigned || !isCount(header.end) || header.end <= header.first || !hashFromHex(header.root))
    throw new Invalid("it does not match its signature");
  for (const rotation of listOrEmpty(header.rotations))
    await keys.add(utf8(typeof rotation === "string" ? rotation : ""));
  if (!keys.endsWith(key))
    throw new Invalid("it is not signed by the key that the log had by then");
  const { end, root, erasures, cosigned } = header;
  return { end, root, key, erasures, cosigned };
}

/** @param {Uint8Array} line @param {KeyChain} keys @returns {Promise<Segment>} */
async function parseSegment(line, keys) {
  const header = parseSmallCanonical(line);
  const { $segment: version, first, prev, kept, kept_sha256: keptSha256, erasures = [] } = header;
  if (isCount(version) && version > SEGMENT_VERSION) throw laterFormat();
  const peaks = listOrEmpty(header.peaks).map(hashFromHex);
  if (
    !isCount(version) ||
    version === 0 ||
    !isCount(first) ||
    !isCount(kept) ||
    !peaks.every((peak) => peak !== null) ||
    peaks.length !== countPeaks(first) ||
    !hashFromHex(prev) ||
    !hashFromHex(keptSha256) ||
    !Array.isArray(erasures) ||
    !erasures.every((text) => text === "" || isName(text))
  )
    throw new Invalid("a member is missing or not valid");
  const isPlain =
    version === 1 && hasExactly(header, SEGMENT_MEMBERS) && Array.isArray(header.peaks);
  const seal = isPlain ? null : await parseSeal(header, keys);
  return { before: new Tree(first, peaks), prev, kept, keptSha256, seal };
}
