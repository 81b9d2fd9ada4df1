"""`sealcell agent`, with a shell script for an agent. `make check-agents` runs the real ones."""

from support.backends import on_the_hosts_kernel
from support.box import finish
from support.internet import API, with_network_rules

SCRIPT = f"""#!/usr/bin/env sh
echo "$1" >>edited; echo "$1" >>~/history; cat ~/history
test "$(cat ~/.helper/key)" = "$HELPER_KEY" || exit 9
echo "$HELPER_KEY" >&2
curl -fsS -o /dev/null https://{API}/
"""
POLICY = f"""extends "low"
agent {{ command "helper"; key model "HELPER_KEY"; file ".helper/key" "${{HELPER_KEY}}" }}
network {{ allow "{API}" port 443 }}
credential model {{
    from file "~/key"; header "X-Key" "{{}}"; allow GET "https://{API}/*"; placeholder stable
}}
"""


@on_the_hosts_kernel
@with_network_rules
def test_an_agent_and_its_printed_line_share_the_project_the_home_and_the_placeholder(
    box, internet, secret
):
    project = box.make_folder("project", 0o755)
    files = {
        ".local/bin/helper": SCRIPT,
        ".config/sealcell/agents/helper.policy": POLICY,
        "key": secret,
    }
    for name, text in files.items():
        (box.home / name).parent.mkdir(parents=True, exist_ok=True)
        (box.home / name).write_text(text)
        (box.home / name).chmod(0o700)

    def call(*words):
        done = finish([*box.wrapper, "env", "-C", project, *words], box.env)
        assert done.returncode == 0, done.stderr
        return done

    agent = [box.sealcell.program, "agent", "helper", "--backend", box.backend.name]
    first = call(*agent, "one")
    printed = call(*agent, "--dry-run", "two").stdout
    second = call("sh", "-c", printed.replace("sealcell", box.sealcell.program, 1))
    assert (first.stdout, second.stdout) == ("one\n", "one\ntwo\n")
    assert [(path.name, path.read_text()) for path in project.iterdir()] == [
        ("edited", "one\ntwo\n")
    ]
    assert internet.header_values("X-Key") == [[secret]] * 2
    assert secret not in first.stderr + second.stderr
    box.assert_nothing_left()
