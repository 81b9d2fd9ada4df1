// SHA-256 and Ed25519, from WebCrypto.

const FIELD_PRIME = 2n ** 255n - 19n;
const ORDER_8_Y = 2707385501144840649318225287225658788936804267575313519463743609750303402022n;
const SMALL_ORDER_YS = [0n, 1n, FIELD_PRIME - 1n, ORDER_8_Y, FIELD_PRIME - ORDER_8_Y];

/** @param {ArrayLike<number>[]} parts */
async function sha256(...parts) {
  return new Uint8Array(await crypto.subtle.digest("SHA-256", joinBytes(parts)));
}

/** @param {string} text */
async function sha256Hex(text) {
  return hex(await sha256(utf8(text)));
}

/**
 * Anyone can sign for a key of small order. Browsers differ on refusing those points.
 * @param {Uint8Array} point
 */
function isWeakPoint(point) {
  const y = BigInt.asUintN(255, BigInt(`0x${hex(point.slice().reverse())}`));
  return y >= FIELD_PRIME || SMALL_ORDER_YS.includes(y);
}

/**
 * @param {Uint8Array} publicKey @param {Uint8Array | null} signature @param {Uint8Array} message
 */
async function isSignedBy(publicKey, signature, message) {
  if (signature?.length !== 64 || isWeakPoint(publicKey) || isWeakPoint(signature.subarray(0, 32)))
    return false;
  try {
    const key = await crypto.subtle.importKey("raw", publicKey, "Ed25519", false, ["verify"]);
    return await crypto.subtle.verify("Ed25519", key, signature, message);
  } catch (error) {
    if (error instanceof DOMException && error.name === "DataError") return false;
    throw error;
  }
}

/** Without this, a browser that lacks Ed25519 could seem to have found damage. */
async function requireCryptography() {
  if (!crypto.subtle)
    throw new CannotTell(
      "the browser gives no cryptography to a page that came over plain HTTP; " +
        "save this page and open the file",
    );
  try {
    await crypto.subtle.generateKey("Ed25519", false, ["sign", "verify"]);
  } catch {
    throw new CannotTell("this browser lacks Ed25519; use a newer one");
  }
}
