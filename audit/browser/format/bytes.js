// Encodings. Each decoder takes one spelling only, and returns null for any other.

const UTF8_ENCODER = new TextEncoder();
const UTF8_DECODER = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
const HEX_OF_BYTE = Array.from({ length: 256 }, (_, byte) => byte.toString(16).padStart(2, "0"));

/** @param {string} text */
function utf8(text) {
  return UTF8_ENCODER.encode(text);
}

/** @param {Uint8Array} bytes */
function fromUtf8(bytes) {
  try {
    return UTF8_DECODER.decode(bytes);
  } catch {
    return null;
  }
}

/**
 * Each byte that is not UTF-8 becomes a lone surrogate of its own.
 * @param {Uint8Array} bytes
 */
function fromAnyBytes(bytes) {
  let text = "";
  for (let at = 0; at < bytes.length; ) {
    const length = bytes[at] < 0xc0 ? 1 : bytes[at] < 0xe0 ? 2 : bytes[at] < 0xf0 ? 3 : 4;
    const character = fromUtf8(bytes.subarray(at, at + length));
    text += character ?? String.fromCharCode(0xdc00 + bytes[at]);
    at += character === null ? 1 : length;
  }
  return text;
}

/**
 * As the program writes such bytes in JSON.
 * @param {string} text from fromAnyBytes
 */
function repaired(text) {
  return text.replace(/\p{Surrogate}/gu, "\ufffd");
}

/** @param {ArrayLike<number>[]} parts */
function joinBytes(parts) {
  const joined = new Uint8Array(parts.reduce((length, part) => length + part.length, 0));
  let at = 0;
  for (const part of parts) {
    joined.set(part, at);
    at += part.length;
  }
  return joined;
}

/** @param {ArrayLike<number>} left @param {ArrayLike<number>} right */
function sameBytes(left, right) {
  if (left.length !== right.length) return false;
  for (let at = 0; at < left.length; at++) if (left[at] !== right[at]) return false;
  return true;
}

/** @param {Uint8Array} bytes */
function hex(bytes) {
  let text = "";
  for (const byte of bytes) text += HEX_OF_BYTE[byte];
  return text;
}

/** @param {unknown} text */
function hashFromHex(text) {
  if (typeof text !== "string" || !/^[0-9a-f]{64}$/.test(text)) return null;
  return Uint8Array.from({ length: 32 }, (_, at) => parseInt(text.slice(2 * at, 2 * at + 2), 16));
}

/** @param {unknown} text @param {number} [length] the only length to accept */
function fromBase64(text, length) {
  if (typeof text !== "string") return null;
  let binary;
  try {
    binary = atob(text);
  } catch {
    return null;
  }
  // atob forgives white space, missing padding and stray bits.
  if (btoa(binary) !== text || (length !== undefined && binary.length !== length)) return null;
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return bytes;
}

/** @param {number} count @param {string} noun */
function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}
