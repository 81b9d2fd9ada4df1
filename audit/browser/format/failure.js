// The two ways in which a check ends early.

/** The evidence is not as it was signed. The program exits 1 for this. */
class Damage extends Error {
  /** @type {JsonObject} what the verdict can still say */
  members = {};

  /**
   * @param {string} kind as the manual lists them
   * @param {number | null} record the first that cannot be trusted, if the damage has a place
   * @param {string} message
   */
  constructor(kind, record, message) {
    super(message);
    this.kind = kind;
    this.record = record;
  }
}

/** There is no telling, as for a file of a later format. The program exits 2 for this. */
class CannotTell extends Error {}

function laterFormat() {
  return new CannotTell("the file is in a later format; use the verifier of a newer sealcell");
}

/** Thrown by a parser, which does not know what its input is part of. */
class Invalid extends Error {}

/**
 * Runs a parser or a signature check, and turns its complaint into damage.
 * @template T
 * @param {string} kind
 * @param {number | null} record
 * @param {string} subject what the complaint is about; may be empty
 * @param {() => T | Promise<T>} step
 * @returns {Promise<T>}
 */
async function orDamage(kind, record, subject, step) {
  try {
    return await step();
  } catch (error) {
    if (!(error instanceof Invalid)) throw error;
    throw new Damage(kind, record, subject ? `${subject}: ${error.message}` : error.message);
  }
}
