// Takes the reviewer's files and key, and checks again whenever one of them changes.

/** @type {Input[]} */
let inputs = [];
let latestCheck = new AbortController();

/** @param {Plan} plan @param {Timeline} timeline @param {AbortSignal} signal */
function runPlan({ check, request }, timeline, signal, progress = element("progress", "")) {
  progress.max = request.files.reduce((size, file) => size + file.size, 1);
  const onRead = (/** @type {number} */ bytes) => {
    signal.throwIfAborted();
    progress.value += bytes;
  };
  return check({ ...request, onRead, onRecord: (record, line) => timeline.add(record, line) });
}

/** @param {Plan} plan @param {AbortSignal} signal */
async function checkAndShow(plan, signal) {
  const [timeline, progress] = [new Timeline(), element("progress", "")];
  showStatus("checking", "Checking\u2026", progress);
  const findings = await runPlan(plan, timeline, signal, progress).catch((error) => {
    if (error instanceof Damage) return error;
    throw error;
  });
  signal.throwIfAborted();
  if (findings instanceof Damage) return showVerdict(plan, null, findings);
  const parts = await buildTimeline(timeline, findings, async (id) => {
    const again = new Timeline(id);
    await runPlan(plan, again, signal);
    return /** @type {Entry} */ (again.entries.get(id));
  });
  signal.throwIfAborted();
  byId("timeline").replaceChildren(...parts);
  showVerdict(plan, findings, findings.shortfall);
}

/** No verdict stays on the page, or comes later, for inputs that have changed. */
function abandonCheck() {
  latestCheck.abort();
  latestCheck = new AbortController();
  showStatus("checking", "Checking\u2026");
  byId("timeline").replaceChildren();
  return latestCheck.signal;
}

async function refresh() {
  const signal = abandonCheck();
  byId("witnessing").hidden = withRole(inputs, "trust").length === 0;
  try {
    await requireCryptography();
    const plan = await planCheck(
      inputs,
      byId("key").value.trim(),
      byId("allow-unwitnessed").checked,
    );
    signal.throwIfAborted();
    if (typeof plan === "string")
      showStatus("waiting", "Nothing checked yet", element("p", "", plan));
    else await checkAndShow(plan, signal);
  } catch (error) {
    if (signal.aborted) return;
    const message = error instanceof CannotTell ? error.message : `the check failed: ${error}`;
    showStatus("unknown", "Could not tell", element("p", "", longText(message)));
  }
}

/** @param {Input} input */
function showInput(input) {
  const { name, size } = input.file;
  const role = element("select", "");
  for (const [value, label] of Object.entries(ROLES)) role.add(new Option(label, value));
  role.value = input.role;
  role.ariaLabel = `What ${visible(name)} is`;
  role.addEventListener("change", () => {
    Object.assign(input, { role: role.value, isChosen: true });
    refresh();
  });
  const remove = button("Remove", () => {
    const rest = inputs.filter((other) => other !== input);
    guessCheckpointRoles(rest);
    setInputs(rest);
  });
  const label = element("span", "", `${name} `, element("small", "dim", counted(size, "byte")));
  return element("li", "", label, role, remove);
}

/** @param {Input[]} changed */
function setInputs(changed) {
  inputs = changed;
  byId("files").replaceChildren(...inputs.map(showInput));
  refresh();
}

/** @param {File[]} files */
async function addFiles(files) {
  abandonCheck();
  const added = await Promise.all(files.map(recognise));
  setInputs(mergeInputs(inputs, added));
}

byId("key").addEventListener("input", refresh);
byId("allow-unwitnessed").addEventListener("change", refresh);
byId("chooser").addEventListener("change", () => {
  addFiles([...(byId("chooser").files ?? [])]);
  byId("chooser").value = "";
});
document.addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
});
document.addEventListener("dragleave", () => document.body.classList.remove("dragging"));
document.addEventListener("drop", (event) => {
  document.body.classList.remove("dragging");
  if (!event.dataTransfer?.files.length) return;
  event.preventDefault();
  addFiles([...event.dataTransfer.files]);
});
refresh();
