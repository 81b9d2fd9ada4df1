"""`audit verifier`, as a reviewer uses it. This folder's conftest.py compares its verdicts with the
program's."""

import json
import re

import pytest
from e2e.audit.tenant_model import NumberedLog, joined
from e2e.audit.witness_model import Cosigner, consistency_proof, trust_text
from support.audit_model import POLICY, WHOLE_LIFE, Log, b64, canonical, key_id
from support.audit_samples import HOSTILE, busy_log

browser = pytest.mark.browser


@pytest.fixture
def page(verifier_page):
    verifier_page.reload()
    return verifier_page


def files_of(log):
    return {"a": log.export(), "b": log.checkpoint().encode()}


def audit(sealcell, *args):
    return sealcell("audit", *args, text=False, check=True).stdout


def open_row(page, name):
    rows = page.driver.find_elements("css selector", ".entry")
    row = next(row for row in rows if name in row.text)
    row.find_element("tag name", "summary").click()
    page.wait_for(".entry[open] .records li")
    return row


def test_the_page_needs_no_log_and_names_no_other_file(sealcell):
    html = audit(sealcell, "verifier").decode()
    assert json.loads(audit(sealcell, "verifier", "--json")) == {"html": html}
    assert not sealcell.state.exists()
    assert html.isascii() and html.endswith("</html>\n") and not re.search(r"@[A-Z_]+@", html)
    assert not re.search(r"\b(src|href|action)=|url\(|\bimport\b", html)


@browser
def test_chosen_files_and_a_typed_key_give_the_verdict_and_the_timeline(page, tmp_path):
    log = busy_log()
    for name, content in files_of(log).items():
        (tmp_path / name).write_bytes(content)
    page.driver.find_element("id", "chooser").send_keys(f"{tmp_path / 'b'}\n{tmp_path / 'a'}")
    page.wait_for("#files li")
    assert page.outcome() == (2, None) and "Give the log's public key" in page.texts("#verdict")[0]
    page.driver.find_element("id", "key").send_keys(log.key)
    assert page.outcome()[0] == 0 and page.texts("#verdict h2") == ["Verified"]
    assert "1 quarantined task: stuck" in page.texts("#verdict p")
    assert page.texts(".entry b") == "fine,fetch (acme),broken,slow,weak,stuck,open".split(",")
    outcomes = page.texts(".entry summary > :last-child")
    assert outcomes[2:] == ["exit 3", "timeout", "exit 0", "exit 0, quarantined", "running"]
    assert "api.example.org:443" in open_row(page, "fetch").text
    assert [text.split("2030")[0] for text in page.texts(".records h3")] == list(WHOLE_LIFE)
    page.driver.find_element("css selector", "[type=search]").send_keys("ACME")
    assert page.texts(".entry b") == ["fetch (acme)"]
    assert page.driver.get_log("browser") == []

    page.driver.find_element("id", "key").send_keys("x")
    assert page.outcome() == (2, None) and not page.texts(".entry")


@browser
def test_files_are_recognised_and_ordered_by_their_content(sealcell, page, tmp_path):
    log = busy_log().install(sealcell.state)
    sealcell.state.chmod(0o700)
    for name, keep in (("first", 30), ("second", 10)):
        audit(sealcell, "archive", "--keep", keep, tmp_path / name)
    files = {
        "1": audit(sealcell, "checkpoint"),
        "2": audit(sealcell, "export"),
        "3": (tmp_path / "second").read_bytes(),
        "4": log.key.encode(),
        "5": log.checkpoint(4).encode(),
        "6": (tmp_path / "first").read_bytes(),
    }
    for encoding in ("utf-8-sig", "utf-16"):
        saved = {n: f.decode().replace("\n", "\r\n").encode(encoding) for n, f in files.items()}
        status, verdict = page.drop(saved)
        assert (status, verdict["records"], verdict["tasks"]) == (0, len(log.lines) + 2, 7)
        assert "extends the earlier checkpoint" in page.texts("#verdict p")[0]
    assert page.drop({name: files[name] for name in "3456"})[0] == 0
    assert page.drop({name: files[name] for name in "1246"})[1]["damage"]["kind"] == "sequence"


@browser
@pytest.mark.parametrize("options", [[], ["--dsse"]])
def test_a_receipt_opens_to_its_records_and_its_policy(sealcell, page, options):
    log = Log().task("job").install(sealcell.state)
    sealcell.state.chmod(0o700)
    receipt = json.loads(audit(sealcell, "receipt", "job", *options))
    assert page.drop({"r": json.dumps(receipt, indent=2).encode()}, log.key)[0] == 0
    page.wait_for(".records li")
    assert "make test" in page.texts(".records dd")
    assert page.texts(".policy summary") == [POLICY["sha256"]]


@browser
def test_a_tenants_export_shows_its_erasures_and_what_is_witnessed(page):
    witness, log = Cosigner("w"), NumberedLog().task("job", every={"tenant": "acme"})
    note, erased = witness.cosign(log.checkpoint()), {"stubs": 0, "heads": [], "caller": {"uid": 7}}
    log.add(type="erasure", tenant_name="acme", erased_task="job", reason="asked for", **erased)
    header, *lines = log.close("acme").export_for("acme")
    cosigned = [{"checkpoint": note, "proof": consistency_proof(log.lines, 6)}]
    export = joined([canonical(json.loads(header) | {"cosigned": cosigned}), *lines])
    trust = trust_text(witness, logs=[log.key]).encode()
    assert page.drop({"a": trust, "b": export})[0] == 1
    assert page.texts("#verdict p")[0] == "unwitnessed at record 6"
    page.driver.find_element("id", "allow-unwitnessed").click()
    assert page.outcome()[0] == 0
    assert page.texts("#verdict p")[1:] == [
        "The export has every record of tenant acme up to 2030-01-02 03:04:05 UTC.",
        "Witnessed by w: the records before record 6 existed by 2030-03-17 17:46:40 UTC. "
        "The later ones are NOT witnessed.",
        "1 erasure:",
    ]
    assert page.texts(".erasures li") == [
        "job (acme): 0 records, on 2030-01-02 03:04:05 UTC by uid: 7 (record 6). Reason: asked for"
    ]
    assert page.texts(".policy summary") == [POLICY["sha256"]]


@browser
def test_a_damaged_log_shows_none_of_its_records(page):
    log = busy_log()
    files = files_of(log) | {"a": log.export().replace(b'"exit_code":3', b'"exit_code":0')}
    assert page.drop(files, log.key)[0] == 1
    assert page.texts("#verdict h2") == ["NOT VERIFIED"]
    assert page.texts("#verdict p")[0] == "chain at record 15"
    assert page.texts("#timeline") == [""]


@browser
def test_what_cannot_be_checked_says_why(page):
    log, other = Log().task("job"), Log(b"other")
    secret = f"sealcell signing key v1\nPRIVATE+KEY+{log.key_text(log.seed)}\n"
    for files, key, reason in [
        ({"a": log.export()}, log.key, "add its checkpoint"),
        (files_of(log) | {"k": log.key.encode()}, other.key, "differs from the key's file"),
        (files_of(log) | {"k": secret.encode()}, "", "say what k is"),
        (files_of(log) | {"x.pdf": b"%PDF-\xff"}, log.key, "say what x.pdf is"),
        ({"r": b"{}", "s": b"{}"}, log.key, "remove the others"),
    ]:
        assert page.drop(files, key) == (2, None)
        assert reason in page.texts("#verdict")[0] and "PRIVATE" not in page.texts("main")[0]


@browser
def test_a_browser_without_ed25519_accuses_no_log(page):
    log = Log().task("job")
    page.driver.execute_script(
        "for (const name of ['generateKey', 'importKey']) crypto.subtle[name] = async () => {"
        "  throw new DOMException('', 'NotSupportedError'); };"
    )
    assert page.drop(files_of(log), log.key) == (2, None)
    assert "lacks Ed25519" in page.texts("#verdict")[0]


@browser
def test_records_stay_text(page):
    created = {"command": ["sh", HOSTILE], "labels": {HOSTILE: HOSTILE}, HOSTILE: [{"a": HOSTILE}]}
    log = Log().task(HOSTILE, WHOLE_LIFE[:3], every={"tenant": HOSTILE}, created=created)
    log.add(type=HOSTILE)
    erased = {"tenant_name": HOSTILE, "erased_task": HOSTILE, "stubs": 0, "heads": []}
    log.add(type="erasure", reason=HOSTILE, caller={"token": HOSTILE}, **erased)
    broken = Log().task(HOSTILE, ("created", HOSTILE))
    for sample, status in ((broken, 1), (log, 0)):
        files = {HOSTILE: sample.export(), "b": sample.checkpoint().encode()}
        assert page.drop(files, log.key)[0] == status
        page.driver.execute_script(
            "for (const each of document.querySelectorAll('details')) each.open = true"
        )
        if status == 0:
            page.wait_for(".entry:first-child .records li")
            page.wait_for(".entry:last-child .records li")
        shown = page.driver.execute_script("return document.querySelector('main').textContent")
        assert "<img src=x onerror=alert(1)>" in shown and r"\u{1b}\u{202e}" in shown
        assert not set(shown) & set("\x1b\N{RIGHT-TO-LEFT OVERRIDE}")
        assert not page.driver.find_elements("tag name", "img")
    assert page.driver.get_log("browser") == []


@browser
def test_the_browser_refuses_the_page_any_load_and_any_markup(page, tmp_path):
    (tmp_path / "canary.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg"/>')
    results = page.driver.execute_async_script(
        """const [canary, done] = arguments;
        Promise.allSettled([
          fetch("data:,canary"),
          Object.assign(new Image(), {src: canary}).decode(),
          (async () => { document.createElement("p").innerHTML = "<b>"; })(),
        ]).then((results) => done(results.map((result) => result.status)));""",
        (tmp_path / "canary.svg").as_uri(),
    )
    assert results == ["rejected"] * 3
    assert page.driver.get_log("browser")


@browser
def test_a_log_too_large_to_hold_is_read_again_for_one_task(page, tmp_path):
    log = Log()
    for number in range(4):
        log.task(f"t{number}", running={"note": f"{number}" * 9_000_000})
    for name, content in (files_of(log) | {"k": log.key.encode()}).items():
        (tmp_path / name).write_bytes(content)
    page.driver.find_element("id", "chooser").send_keys("\n".join(f"{tmp_path}/{n}" for n in "abk"))
    page.wait_for("#verdict.verified")
    assert "Show 8,980,000 more characters" in open_row(page, "t3").text
    assert len(page.texts(".records li")) == len(WHOLE_LIFE)


class TestFilesThatTwoReadersCouldTakeDifferently:
    """The program's answer is asserted here, and the browser's suite requires the same."""

    @pytest.fixture
    def kind_of(self, sealcell, tmp_path):
        def verify(export, checkpoint, key, *more):
            (tmp_path / "note").write_text(checkpoint, errors="surrogateescape")
            options = ("--export", "-", "--checkpoint", tmp_path / "note", "--key", key, *more)
            done = sealcell("audit", "verify", "--json", *options, input=export, text=False)
            if done.returncode == 2:
                return "no telling"
            return (json.loads(done.stdout)["damage"] or {}).get("kind")

        return verify

    def test_only_canonical_json_is_a_record(self, kind_of):
        sound = ["1e+21", "1e-7", "-0.5", "9007199254740992", '{"10":1,"9":1}', '{"__proto__":1}']
        sound += ['"\\u0000\x7f\u2028"', '{"\U0001f600":1,"\ufb33":1}', "[" * 1000 + "]" * 1000]
        unsound = ["1.0", "-0", "1e21", "1e999", "9007199254740993", '{"9":1,"10":1}', '"\\ud800"']
        unsound += ['{"a":1,"a":1}', '"\\u0041"', '"\\/"', '{"\\u0000":1}', "[" * 1001 + "]" * 1001]
        unsound += ['{"\ufb33":1,"\U0001f600":1}', "[" * 99999 + "]" * 99999]
        for value in sound + unsound:
            log = Log()
            log.add(type="note", x="VALUE")
            log.lines[0] = log.lines[0].replace(b'"VALUE"', value.encode())
            kind = kind_of(log.export(), log.checkpoint(), log.key)
            assert kind == (None if value in sound else "format"), value[:40]

    def test_broken_text_does_not_pass_for_a_replacement_character(self, kind_of):
        log = Log()
        log.add(type="note", text="\ufffd")
        text = log.export().decode()
        assert kind_of(text.encode("utf-16"), log.checkpoint(), log.key) is None
        for broken in (
            log.export().replace("\ufffd".encode(), b"\xff"),
            text.replace("\ufffd", "\ud800").encode("utf-16", "surrogatepass"),
        ):
            assert kind_of(broken, log.checkpoint(), log.key) == "format"

    def test_a_surrogate_pair_may_span_two_reads(self, kind_of):
        for padding in ("", "x"):
            log = Log()
            log.add(type="note", text=padding + "\U0001f600" * 300_000)
            export = log.export().decode().encode("utf-16")
            assert kind_of(export, log.checkpoint(), log.key) is None

    def test_even_a_strangers_signature_line_must_be_plain_text(self, kind_of):
        log = Log().task("job")
        for name, kind in (("\xe9", None), ("\udce9", "no telling"), ("\x1b", "no telling")):
            note = f"{log.checkpoint()}\N{EM DASH} {name} AAAAAAAA\n"
            assert kind_of(log.export(), note, log.key) == kind

    def test_a_trust_files_names_are_any_bytes(self, kind_of, tmp_path):
        log, first, second = Log().task("job"), Cosigner("a"), Cosigner("b")
        note = first.cosign(log.checkpoint())
        for quorum, kind in (("\xe8", None), ("\xe9", "unwitnessed")):
            text = f"witness \xe8 {first.key()}\nwitness \xe9 {second.key()}\nquorum {quorum}\n"
            (tmp_path / "trust").write_text(text, "latin-1")
            assert kind_of(log.export(), note, log.key, "--trust", tmp_path / "trust") == kind

    def test_a_key_that_anyone_can_sign_for_signs_nothing(self, kind_of):
        log, identity = Log().task("job"), bytes([1] + [0] * 31)
        log.key_id = key_id(log.origin, identity)
        start = log.checkpoint().rpartition(" ")[0]
        note = f"{start} {b64(log.key_id + identity + bytes(32))}\n"
        assert kind_of(log.export(), note, log.key_text(identity)) == "signature"


@browser
def test_a_verdict_of_the_program_is_compared_with_the_pages(sealcell, page, request):
    if request.config.getoption("suite") != "browser":
        pytest.skip("only the browser's suite compares")
    before = page.agreements
    sealcell("audit", "verify", "--receipt", "-", "--key", Log().key, input="{}")
    assert page.agreements == before + 1
