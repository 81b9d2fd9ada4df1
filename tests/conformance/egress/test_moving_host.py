"""A host that changes its network under a running task, as a laptop does."""

import socket

from support import host
from support.box import grant, next_answer
from support.internet import ETC, OTHER, PUBLIC, SITE, allow, on_namespace_only
from support.probe import shell

pytestmark = on_namespace_only

ON_DEMAND = r"""while read -r _; do curl -so /dev/null -w '%{http_code}\n' "$1"; done"""


def fetching(box, name, *options):
    return box.running(shell(ON_DEMAND, f"http://{name}/"), *allow(name), *options)


def status(process):
    process.stdin.write(b"\n")
    return next_answer(process)


def test_a_task_follows_the_host_to_a_new_name_server(box, internet):
    with internet.changed("resolv.conf", "nameserver 127.0.0.54\n"):
        with fetching(box, SITE) as process:
            assert status(process) == 502
            with internet.changed("resolv.conf", "nameserver ::1\n" + ETC["resolv.conf"]):
                host.wait_until(lambda: status(process) == 200, "the new name server")


def test_a_look_up_that_waits_for_the_old_name_server_does_not_hold_up_the_change(box, internet):
    silent = internet.network.mock(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.54", 53))
    with silent, internet.changed("resolv.conf", "nameserver 127.0.0.54\n"):
        with fetching(box, SITE) as process:
            process.stdin.write(b"\n")
            silent.recv(512)
            with internet.changed("resolv.conf", ETC["resolv.conf"]):
                assert (next_answer(process), status(process)) == (502, 200)


def test_a_task_finds_a_name_that_was_added_to_the_hosts_file(box, internet):
    del internet.dns.answers[OTHER]
    with fetching(box, OTHER) as process:
        assert status(process) == 502
        with internet.changed("hosts", f"{PUBLIC} {OTHER}\n"):
            host.wait_until(lambda: status(process) == 200, "the new hosts file")


def test_a_hosts_file_that_the_task_could_write_is_not_read_again(box, internet):
    with internet.changed("resolv.conf", "nameserver 127.0.0.54\n"):
        with fetching(box, SITE, *grant("write", "/etc/hosts")) as process:
            assert status(process) == 502
            with internet.changed("hosts", f"10.77.0.1 {SITE}\n"):
                with internet.changed("resolv.conf", ETC["resolv.conf"]):
                    host.wait_until(lambda: status(process) != 502, "the new name server")
                    assert status(process) == 200
