"""The program that `policy compile` exports, run in an interpreter, against `policy explain`."""

import base64
import itertools
import json
import platform
import struct

import pytest

ARCHITECTURE = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}[platform.machine()]
LOAD, AND, JUMP, IF_EQUAL, IF_AT_LEAST, RETURN = 0x20, 0x54, 0x05, 0x15, 0x35, 0x06
ALLOW = 0x7FFF0000
EDGES = [0, 8, 2**31, 2**32 - 1, 2**32, 2**32 + 8, 2**63, 2**64 - 1]
CONDITIONS = """syscalls {
    deny lseek if arg1 > 0xffffffff
    deny dup if arg0 >= 0x80000000
    kill munmap if arg0 & 0x8000000000000000 != 0 or arg1 == 0x100000008
}"""


def is_allowed(program, number, arguments):
    data = struct.pack("=iIQ6Q", number, ARCHITECTURE, 0, *arguments, 0, 0, 0, 0)
    at = held = 0
    while True:
        code, if_true, if_false, operand = program[at]
        at += 1
        if code == RETURN:
            return operand == ALLOW
        if code == LOAD:
            (held,) = struct.unpack_from("=I", data, operand)
        elif code == AND:
            held &= operand
        elif code == JUMP:
            at += operand
        else:
            holds = {IF_EQUAL: held == operand, IF_AT_LEAST: held >= operand}[code]
            at += if_true if holds else if_false


@pytest.mark.parametrize("profile", ["low", "medium"])
def test_it_agrees_for_every_number_at_the_edges(sealcell, tmp_path, profile):
    policy = [profile, "--with", CONDITIONS, "--json"]
    exported = json.loads(sealcell("policy", "compile", *policy).stdout)["seccomp"]["program"]
    program = list(struct.iter_unpack("=HBBI", base64.b64decode(exported)))
    pairs = [pair for edge in EDGES for pair in ((edge, 0), (0, edge))]
    calls = list(itertools.product(range(520), pairs))
    queries = tmp_path / "queries"
    queries.write_text("".join(f"syscall {n} {a:#x} {b:#x}\n" for n, (a, b) in calls))

    answers = sealcell("policy", "explain", *policy, "--queries", queries).stdout.splitlines()
    modelled = dict(zip(calls, (json.loads(answer)["allowed"] for answer in answers), strict=True))
    assert {call: is_allowed(program, *call) for call in calls} == modelled
    assert set(modelled.values()) == {True, False}
