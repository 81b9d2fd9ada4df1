// JSON.parse takes repeated members, lone surrogates and any spelling. These readers do not.

/** @typedef {Record<string, any>} JsonObject */

const MAX_JSON_DEPTH = 1000;
const LONE_SURROGATE = /\p{Surrogate}/u;

/** @param {unknown} value @returns {value is JsonObject} */
function isObject(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** @param {unknown} value @returns {value is number} */
function isCount(value) {
  return Number.isSafeInteger(value) && Number(value) >= 0;
}

/** @param {unknown} value @returns {value is string} */
function isName(value) {
  return typeof value === "string" && value !== "" && !value.includes("\0");
}

/** @param {unknown} value @returns {any[]} */
function listOrEmpty(value) {
  return Array.isArray(value) ? value : [];
}

/** @param {unknown} value @param {string[]} names @returns {value is JsonObject} */
function hasExactly(value, names) {
  if (!isObject(value) || Object.keys(value).length !== names.length) return false;
  return names.every((name) => Object.hasOwn(value, name));
}

/** @param {JsonObject} object @param {string[]} names */
function without(object, ...names) {
  return Object.fromEntries(Object.entries(object).filter(([name]) => !names.includes(name)));
}

/**
 * RFC 8785.
 * @param {any} value @returns {string}
 */
function canonical(value, depth = 0) {
  if (depth > MAX_JSON_DEPTH) throw new Invalid("it is nested too deeply");
  if (Array.isArray(value)) return `[${value.map((item) => canonical(item, depth + 1))}]`;
  if (typeof value === "string" && LONE_SURROGATE.test(value))
    throw new Invalid("it has text that is not Unicode");
  if (!isObject(value)) return JSON.stringify(value);
  const names = Object.keys(value).sort();
  if (names.some((name) => name.includes("\0"))) throw new Invalid("a member's name has a NUL");
  return `{${names.map((name) => `${canonical(name)}:${canonical(value[name], depth + 1)}`)}}`;
}

/** @param {string | null} text null stands for bytes that are not UTF-8 */
function parseObject(text) {
  try {
    const value = JSON.parse(text ?? "");
    if (isObject(value)) return value;
  } catch {
    // The engine's own message would quote the file.
  }
  throw new Invalid("it is not a JSON object");
}

/** @param {Uint8Array} line */
function parseCanonical(line) {
  const text = fromUtf8(line);
  const object = parseObject(text);
  if (canonical(object) !== text) throw new Invalid("it is not in canonical form");
  return object;
}

/**
 * Counts without parsing, so that a cap applies before memory is spent.
 * @param {Uint8Array} bytes
 */
function measureJson(bytes) {
  const [quote, backslash, colon, comma, bracket, brace] = utf8('"\\:,[{');
  let [values, members, inString] = [0, 0, false];
  for (let at = 0; at < bytes.length; at++) {
    const byte = bytes[at];
    if (byte === quote) inString = !inString;
    else if (inString) at += byte === backslash ? 1 : 0;
    else if (byte === colon) members++;
    else if (byte === comma || byte === bracket || byte === brace) values++;
  }
  return { values, members };
}

/**
 * Also refuses text that another reader could take differently.
 * @param {unknown} root
 */
function countMembers(root) {
  let members = 0;
  for (let level = [root], depth = 0; level.length > 0; depth++) {
    if (depth > MAX_JSON_DEPTH) throw new Invalid("it is nested too deeply");
    level = level.flatMap((value) => {
      if (typeof value === "string" && (value.includes("\0") || LONE_SURROGATE.test(value)))
        throw new Invalid("it has a NUL, or text that is not Unicode");
      if (!isObject(value)) return listOrEmpty(value);
      members += Object.keys(value).length;
      return Object.entries(value).flat();
    });
  }
  return members;
}

/**
 * An object in any layout.
 * @param {Uint8Array} bytes @param {number} maxValues
 */
function parseDocument(bytes, maxValues) {
  const { values, members } = measureJson(bytes);
  if (values > maxValues)
    throw new CannotTell(`the file is over the cap of ${counted(maxValues, "JSON value")}`);
  const object = parseObject(fromUtf8(bytes));
  if (countMembers(object) !== members) throw new Invalid("it repeats a member");
  return object;
}
