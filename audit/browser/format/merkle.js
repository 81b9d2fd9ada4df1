// RFC 6962 trees. Sizes go up to 2^53, so nothing here uses the 32-bit shifts.

/** @typedef {{size: number, root: Uint8Array}} TreeHead */

const MAX_PROOF_LENGTH = 65;

/** @param {Uint8Array} line */
function leafHash(line) {
  return sha256([0], line);
}

/** @param {Uint8Array} left @param {Uint8Array} right */
function nodeHash(left, right) {
  return sha256([1], left, right);
}

/** @param {number} size the number of full subtrees in a tree of this size */
function countPeaks(size) {
  return size.toString(2).replaceAll("0", "").length;
}

/** A tree that is kept as the roots of its full subtrees, the largest first. */
class Tree {
  /** @param {Uint8Array[]} peaks */
  constructor(size = 0, peaks = []) {
    this.size = size;
    this.peaks = [...peaks];
  }

  /** @param {Uint8Array} hash of a full subtree, whose `width` divides the size */
  async append(hash, width = 1) {
    for (let above = this.size / width; above % 2 === 1; above = (above - 1) / 2)
      hash = await nodeHash(/** @type {Uint8Array} */ (this.peaks.pop()), hash);
    this.peaks.push(hash);
    this.size += width;
  }

  async root() {
    let root = this.peaks.at(-1) ?? (await sha256());
    for (let at = this.peaks.length - 2; at >= 0; at--) root = await nodeHash(this.peaks[at], root);
    return root;
  }
}

/** @param {unknown} list of base64 hashes */
function parseProof(list) {
  if (!Array.isArray(list) || list.length > MAX_PROOF_LENGTH) return null;
  const hashes = list.map((text) => fromBase64(text, 32));
  return hashes.every((hash) => hash !== null) ? hashes : null;
}

/** @param {number} number */
function half(number) {
  return Math.floor(number / 2);
}

/**
 * The loop that RFC 9162 uses for both kinds of proof, in 2.1.3.2 and 2.1.4.2. `leftRoot` takes in
 * only the siblings on the left. Returns null if the path has the wrong length.
 * @param {number} index @param {number} last @param {Uint8Array} start @param {Uint8Array[]} path
 */
async function climb(index, last, start, path) {
  let [root, leftRoot] = [start, start];
  for (const sibling of path) {
    if (last === 0) return null;
    if (index % 2 === 1 || index === last) {
      [root, leftRoot] = await Promise.all([nodeHash(sibling, root), nodeHash(sibling, leftRoot)]);
      while (index % 2 === 0 && index > 0) [index, last] = [half(index), half(last)];
    } else {
      root = await nodeHash(root, sibling);
    }
    [index, last] = [half(index), half(last)];
  }
  return last === 0 ? { root, leftRoot } : null;
}

/**
 * @param {Uint8Array} leaf @param {number} index @param {Uint8Array[]} proof @param {TreeHead} tree
 */
async function isIncluded(leaf, index, proof, tree) {
  const top = index < tree.size && (await climb(index, tree.size - 1, leaf, proof));
  return Boolean(top && sameBytes(top.root, tree.root));
}

/** @param {TreeHead} older @param {TreeHead} newer @param {Uint8Array[]} proof */
async function isConsistent(older, newer, proof) {
  if (older.size === 0) return false;
  if (older.size === newer.size) return proof.length === 0 && sameBytes(older.root, newer.root);
  const [start, ...path] = countPeaks(older.size) === 1 ? [older.root, ...proof] : proof;
  let [index, last] = [older.size - 1, newer.size - 1];
  while (index % 2 === 1) [index, last] = [half(index), half(last)];
  const top = start && (await climb(index, last, start, path));
  return Boolean(top && sameBytes(top.leftRoot, older.root) && sameBytes(top.root, newer.root));
}
