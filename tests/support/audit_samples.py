"""A signed log with one task of each kind that a reviewer looks for."""

import json

from support.audit_model import POLICY, WHOLE_LIFE, Log

HOSTILE = "</dd></title><img src=x onerror=alert(1)>\"'&lt;$\x1b\N{RIGHT-TO-LEFT OVERRIDE}"


def decision(name, kind="connect", allowed=True, **more):
    counts = {"count": 1, "bytes_sent": 80, "bytes_received": 900}
    return {"kind": kind, "name": name, "allowed": allowed} | counts | more


def found(sealcell, *args):
    """The ids of the tasks that `audit log` lists."""
    done = sealcell("audit", "log", "--json", *args)
    assert done.returncode == 0, done.stdout
    return " ".join(task["task"] for task in json.loads(done.stdout)["tasks"])


def on_day(day, **more):
    return {"time": f"2030-01-0{day}T12:00:00.000000Z"} | more


def add_cell(log, name, created, *actions):
    """An action without a `type` is a command, whose number is also its exit code."""
    log.task(name, WHOLE_LIFE[:3], created=created | {"cell": {}, "command": []})
    for number, action in enumerate(actions, 1):
        if "type" in action:
            log.add(task=name, **action)
        else:
            log.add(task=name, type="exec", exec=number, **action)
            log.add(task=name, type="exec_end", exec=number, reason="exited", exit_code=number)
    return log.task(name, WHOLE_LIFE[3:])


def busy_log():
    traffic = {
        "network": [
            decision("api.example.org:443", addresses=["192.0.2.7"]),
            decision("token GET vault.example.org:443", "credential"),
        ],
        "denials": [
            decision("lookup.example.org", "dns", False, reason="no_rule"),
            decision("[2001:db8::1]:22", allowed=False, reason="no_rule"),
            {"kind": "syscall", "name": "ptrace", "count": 1},
        ],
    }
    slips = [{"rule": "memory 1GiB", "reason": "no cgroup"}]
    timed_out = (*WHOLE_LIFE[:3], "timeout", *WHOLE_LIFE[4:])
    log = Log().task("fine", every=on_day(1))
    log.task("fetch", every=on_day(2, tenant="acme"), destroying=traffic)
    log.task("broken", every=on_day(3), created={"backend": "gvisor"}, collecting={"exit_code": 3})
    log.task("slow", timed_out, every=on_day(4), timeout={"reason": "wall_time"})
    loose = POLICY | {"name": "loose", "weakened": slips}
    log.task("weak", every=on_day(5), created={"policy": loose})
    log.task("stuck", (*WHOLE_LIFE[:5], "cleanup_failed", "quarantined"), every=on_day(6))
    return log.task("open", WHOLE_LIFE[:3], every=on_day(7))
