"""Runs a command under a seccomp filter: filtered.py RULE... -- COMMAND...

A rule is CALL=ANSWER or CALL,ARGUMENT,MASK,VALUE=ANSWER. An answer is an errno, or `notify`.
"""

import ctypes
import errno
import os
import sys

ALLOW, ERRNO, NOTIFY, MASKED_EQUAL = 0x7FFF0000, 0x50000, 0x7FC00000, 7


class Comparison(ctypes.Structure):
    _fields_ = [
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    ]


def load(rules):
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(ALLOW))
    for rule in rules:
        call, answer = rule.split("=")
        name, *test = call.split(",")
        action = NOTIFY if answer == "notify" else ERRNO | getattr(errno, answer)
        number = library.seccomp_syscall_resolve_name(name.encode())
        argument, mask, value = map(int, test or (0, 0, 0))
        condition = ctypes.byref(Comparison(argument, MASKED_EQUAL, mask, value))
        assert library.seccomp_rule_add_array(context, action, number, bool(test), condition) == 0
    assert library.seccomp_load(context) == 0
    if (listener := library.seccomp_notify_fd(context)) >= 0:
        os.set_inheritable(listener, True)


if __name__ == "__main__":
    divider = sys.argv.index("--")
    load(sys.argv[1:divider])
    os.execvp(sys.argv[divider + 1], sys.argv[divider + 1 :])
