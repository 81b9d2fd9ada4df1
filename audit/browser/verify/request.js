// What a check is given, and what it finds.

/**
 * @typedef {object} CheckRequest
 * @property {Key} key
 * @property {Blob[]} files one receipt, or the parts of a log in order
 * @property {Checkpoint | null} checkpoint signs an export
 * @property {Checkpoint | null} since the log must extend it
 * @property {Trust | null} trust the witnesses to demand
 * @property {(record: JsonObject, line: Uint8Array) => void} onRecord gets each record before
 *   anything vouches for it
 * @property {(bytes: number) => void} onRead may throw, to abandon the check
 */

/**
 * What is known of genuine records.
 * @typedef {object} Findings
 * @property {JsonObject} members the verdict's, as `sealcell audit verify --json` names them
 * @property {number} needed the size of the log up to the last of them
 * @property {string} signer the key that signed last
 * @property {string[]} snapshots policies to show
 * @property {number} [policies] how many there are, if not all are shown
 * @property {Damage} [shortfall] why genuine records still do not verify
 */
