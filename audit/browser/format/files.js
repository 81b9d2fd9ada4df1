// Files as people save them: with CRLF, a byte-order mark, or in PowerShell's UTF-16.

const CHUNK_SIZE = 1 << 20;
const MAX_RECORD_SIZE = 16 << 20;
const MAX_LINE_SIZE = MAX_RECORD_SIZE + (64 << 10);
const MAX_NOTE_SIZE = 64 << 10;
const [NEWLINE, RETURN, NOT_UTF8] = [0x0a, 0x0d, 0xff];

/** @param {Uint8Array} bytes */
function withoutMark(bytes) {
  return sameBytes(bytes.subarray(0, 3), [0xef, 0xbb, 0xbf]) ? bytes.subarray(3) : bytes;
}

/**
 * TextDecoder would put U+FFFD for bad input, which could then pass for a record that has U+FFFD.
 * @param {DataView} view @param {boolean} isLittleEndian
 */
function utf16ToUtf8(view, isLittleEndian) {
  let text = "";
  for (let at = 0; at + 1 < view.byteLength; at += 2)
    text += String.fromCharCode(view.getUint16(at, isLittleEndian));
  const parts = text.split(LONE_SURROGATE).flatMap((part) => [utf8(part), [NOT_UTF8]]);
  return joinBytes(view.byteLength % 2 ? parts : parts.slice(0, -1));
}

/** @param {Blob} file @param {number} start @param {number} end */
async function readRange(file, start, end) {
  try {
    return await file.slice(start, end).arrayBuffer();
  } catch {
    throw new CannotTell("a file cannot be read: it is a folder, or it changed after it was added");
  }
}

/**
 * Yields the file as UTF-8.
 * @param {Blob} file @param {(bytes: number) => void} [onRead]
 */
async function* readChunks(file, onRead) {
  const mark = hex(new Uint8Array(await readRange(file, 0, 2)));
  const [isUtf16, isLittleEndian] = [mark === "fffe" || mark === "feff", mark === "fffe"];
  for (let at = 0; at < file.size; ) {
    const buffer = await readRange(file, at, at + CHUNK_SIZE);
    let length = buffer.byteLength;
    if (length === 0) throw new CannotTell("a file shrank while it was read");
    if (isUtf16 && at + length < file.size) {
      const last = new DataView(buffer).getUint16(length - 2, isLittleEndian);
      if (last >= 0xd800 && last < 0xdc00) length -= 2; // the pair goes into the next chunk
    }
    at += length;
    onRead?.(length);
    const view = new DataView(buffer, 0, length);
    yield isUtf16 ? utf16ToUtf8(view, isLittleEndian) : new Uint8Array(buffer);
  }
}

/** @param {Blob} file @param {number} cap @param {string} what */
async function readWhole(file, cap, what) {
  if (file.size > cap) throw new CannotTell(`${what} is over the cap of ${counted(cap, "byte")}`);
  const chunks = [];
  for await (const chunk of readChunks(file)) chunks.push(chunk);
  return withoutMark(joinBytes(chunks));
}

/**
 * A small text file, with plain line ends and one at its end.
 * @param {Blob} file @param {string} what
 */
async function readText(file, what, cap = MAX_NOTE_SIZE) {
  const bytes = await readWhole(file, cap, what);
  if (bytes.includes(0)) throw new CannotTell(`${what} is not text`);
  const text = fromUtf8(bytes) ?? fromAnyBytes(bytes);
  const plain = text.replace(/\r(?=\n|$)/g, "");
  let end = plain.length;
  while (plain[end - 1] === "\n") end--;
  return `${plain.slice(0, end)}\n`;
}

/**
 * Yields each line of one file. One that is over the cap is cut there, and its reader refuses it.
 * @param {Blob} file @param {(bytes: number) => void} onRead
 */
async function* readRawLines(file, onRead) {
  let [begun, length] = [/** @type {Uint8Array[]} */ ([]), 0];
  for await (let chunk of readChunks(file, onRead)) {
    for (let end; (end = chunk.indexOf(NEWLINE)) >= 0; chunk = chunk.subarray(end + 1)) {
      yield length ? joinBytes([...begun, chunk.subarray(0, end)]) : chunk.subarray(0, end);
      [begun, length] = [[], 0];
    }
    begun.push(chunk);
    length += chunk.length;
    if (length < MAX_LINE_SIZE) continue;
    yield joinBytes(begun);
    [begun, length] = [[], 0];
  }
  yield joinBytes(begun);
}

/**
 * Yields the lines of the files in turn, but no blank one.
 * @param {Blob[]} files
 * @param {() => boolean} mayStartFile whether a file that was joined on could start here
 * @param {(bytes: number) => void} onRead
 */
async function* readLines(files, mayStartFile, onRead) {
  for (const file of files)
    for await (let line of readRawLines(file, onRead)) {
      if (mayStartFile()) line = withoutMark(line);
      if (line.at(-1) === RETURN) line = line.subarray(0, -1);
      if (line.length > 0) yield line;
    }
}
