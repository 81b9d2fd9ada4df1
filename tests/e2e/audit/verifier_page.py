"""The page that `audit verifier` prints, used through its own controls."""

import base64
import json
import os
import re
from pathlib import Path

# The page's role for the file of each option of `audit verify`.
ROLES = {
    "--receipt": "receipt",
    "--export": "log",
    "--archive": "log",
    "--tenant-export": "tenant",
    "--checkpoint": "checkpoint",
    "--since": "since",
    "--key": "key",
    "--trust": "trust",
    "--stolen": "stolen",
}
LOGS = [{"--export", "--checkpoint"}, {"--archive"}, {"--tenant-export"}]
OPTION_SETS = [{"--receipt"}, *LOGS, *(log | {"--since"} for log in LOGS)]
STATUSES = {"verified": 0, "damaged": 1, "unknown": 2, "waiting": 2}
WAIT = """
const box = document.getElementById("verdict");
const settled = () => new Promise((resolve) => {
  const look = () => box.className === "checking" || (watcher.disconnect(), resolve());
  const watcher = new MutationObserver(look);
  watcher.observe(box, {attributes: true});
  look();
});
const finish = async () => {
  await settled();
  arguments[arguments.length - 1]([box.className, box.querySelector("pre")?.textContent]);
};
"""
DROP = """
const [files, key, allowsUnwitnessed] = arguments;
for (let remove; (remove = document.querySelector("#files button")); ) remove.click();
document.getElementById("key").value = key;
document.getElementById("allow-unwitnessed").checked = allowsUnwitnessed;
const dataTransfer = new DataTransfer();
for (const [name, content] of files)
  dataTransfer.items.add(new File([Uint8Array.from(atob(content), (c) => c.charCodeAt(0))], name));
document.dispatchEvent(new DragEvent("drop", {dataTransfer}));
settled().then(() => {
  document.querySelectorAll("#files select").forEach((select, at) => {
    if ([null, select.value].includes(files[at][2])) return;
    select.value = files[at][2];
    select.dispatchEvent(new Event("change"));
  });
  finish();
});
"""


class VerifierPage:
    def __init__(self, driver, path):
        self.driver, self.path = driver, path
        self.agreements = 0
        driver.set_script_timeout(120)
        self.reload()

    def reload(self):
        self.driver.get(self.path.as_uri())
        self.driver.get_log("browser")

    def outcome(self, script="finish()", *args):
        """The status that the program would exit with, and the JSON verdict if there is one."""
        tone, verdict = self.driver.execute_async_script(WAIT + script, *args)
        return STATUSES[tone], verdict and json.loads(verdict)

    def drop(self, files, key="", roles=None, allows_unwitnessed=False):
        """Replaces the page's files. The page guesses the role of one that `roles` lacks."""
        listed = [
            (name, base64.b64encode(content).decode(), (roles or {}).get(name))
            for name, content in files.items()
        ]
        return self.outcome(DROP, listed, key, allows_unwitnessed)

    def wait_for(self, css):
        from selenium.webdriver.support.wait import WebDriverWait

        WebDriverWait(self.driver, 120, 0.05).until(lambda d: d.find_elements("css selector", css))

    def texts(self, css):
        return [each.text for each in self.driver.find_elements("css selector", css)]

    def assert_agrees(self, inputs, done):
        """`done` is the program's run with --json. Only the wording may differ."""
        status, verdict = self.drop(**inputs)
        expected = json.loads(done.stdout) if done.returncode < 2 else None
        shown = verdict or self.texts("#verdict")[0]
        assert status == done.returncode, (done.stdout, shown)
        assert without_wording(verdict) == without_wording(expected), (done.stdout, shown)
        assert verdict or "the check failed" not in shown
        self.agreements += 1


def without_wording(verdict):
    if not (verdict and verdict["damage"]):
        return verdict
    return verdict | {"damage": verdict["damage"] | {"message": None}}


def read_inputs(args, stdin=None, cwd=None):
    """What to drop on the page in place of these arguments of `audit verify`. None if they need a
    state folder, or are a mistake that only a command line allows."""
    files, roles, key = {}, {}, ""
    words = [str(word) for word in args if word not in ("--json", "--allow-unwitnessed")]
    options, allows = set(words[::2]), "--allow-unwitnessed" in args
    if options - {"--key", "--trust", "--stolen"} not in OPTION_SETS:
        return None
    if "--trust" not in options and (allows or "--key" not in options):
        return None
    for option, value in zip(words[::2], words[1::2]):
        name, path = f"{len(files)}{option}", Path(cwd or ".") / value
        if option == "--key" and "+" in value and not os.path.isfile(path):
            key = value
            continue
        if value == "-":
            files[name] = stdin.encode() if isinstance(stdin, str) else stdin or b""
        elif path.is_file():
            files[name] = path.read_bytes()
        else:
            return None
        roles[name] = ROLES[option]
    log_lines = [re.findall(rb"(?m)^\s*log\s", files[name]) for name in files if "trust" in name]
    if "--key" not in options and len(log_lines[0]) != 1:
        return None
    return {"files": files, "key": key, "roles": roles, "allows_unwitnessed": allows}
