// A DSSE envelope, whose payload is an in-toto statement with a receipt as its predicate.

const PAYLOAD_TYPE = "application/vnd.in-toto+json";
const STATEMENT_TYPE = "https://in-toto.io/Statement/v1";
const PREDICATE_TYPE = "urn:sealcell:receipt:v1";
const MAX_ENVELOPE_SIGNATURES = 16;

/**
 * DSSE allows either alphabet, with or without padding.
 * @param {unknown} text
 */
function fromAnyBase64(text) {
  if (typeof text !== "string") return null;
  const standard = /[+/]/.test(text) ? text : text.replaceAll("-", "+").replaceAll("_", "/");
  const padding = standard.endsWith("=") ? "" : "=".repeat((4 - (standard.length % 4)) % 4);
  return fromBase64(standard + padding);
}

/**
 * A subject's name has U+FFFD for each byte of a path that is not UTF-8.
 * @param {any} path
 */
function subjectName(path) {
  if (typeof path === "string") return path;
  return repaired(fromAnyBytes(fromBase64(path?.base64) ?? new Uint8Array()));
}

/** @param {JsonObject} receipt @param {any[]} artifacts */
async function listSubjects(receipt, artifacts) {
  const files = artifacts.filter((artifact) => artifact?.link === undefined);
  const pairs = files.map((file) => [subjectName(file?.path), file?.sha256 ?? null]);
  if (pairs.length === 0)
    pairs.push([
      `task:${receipt.tenant}/${receipt.task}`,
      await sha256Hex(receipt.records[0].line),
    ]);
  return pairs.map(([name, digest]) => ({ name, digest: { sha256: digest } }));
}

/** @param {any[]} signatures @param {Uint8Array} payload @param {Key} key */
async function isEnvelopeSignedBy(signatures, payload, key) {
  const start = `DSSEv1 ${PAYLOAD_TYPE.length} ${PAYLOAD_TYPE} ${payload.length} `;
  const message = joinBytes([utf8(start), payload]);
  for (const signature of signatures)
    if (await isSignedBy(key.publicKey, fromAnyBase64(signature?.sig), message)) return true;
  return false;
}

/** @param {JsonObject} envelope @param {CheckRequest} request */
async function checkEnvelope(envelope, request) {
  const [payload, signatures] = [fromAnyBase64(envelope.payload), listOrEmpty(envelope.signatures)];
  if (
    envelope.payloadType !== PAYLOAD_TYPE ||
    !payload ||
    signatures.length > MAX_ENVELOPE_SIGNATURES
  )
    throw new Damage(
      "format",
      null,
      "it is not an envelope of an in-toto statement with up to " +
        counted(MAX_ENVELOPE_SIGNATURES, "signature"),
    );
  // The payload is read first, because its rotations say which key must have signed it.
  const statement = await parseReceiptFile(payload);
  if (statement._type !== STATEMENT_TYPE || statement.predicateType !== PREDICATE_TYPE)
    throw new Damage("format", null, `the envelope holds no statement of type ${PREDICATE_TYPE}`);
  const found = await checkBareReceipt(statement.predicate, request);
  if (!(await isEnvelopeSignedBy(signatures, payload, found.claim.signer)))
    throw new Damage(
      "signature",
      null,
      "the envelope was changed, or the log's key did not sign it",
    );
  const subjects = await listSubjects(statement.predicate, found.artifacts);
  if (canonical(subjects) !== canonical(statement.subject))
    throw new Damage(
      "subject",
      null,
      "the statement's subjects are not those that the records name",
    );
  return found;
}
