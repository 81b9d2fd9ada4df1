"""Turns a function of a test module into a command, so that probes are linted like other code."""

import ast
import ctypes
import errno
import inspect
import os

PYTHON = "/usr/bin/python3"


def definitions(function, seen):
    """The function's source, after that of the modules, constants and functions that it names."""
    source = inspect.getsource(function)
    for name in (node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)):
        if name in seen or name not in function.__globals__:
            continue
        seen.add(name)
        value = function.__globals__[name]
        if inspect.ismodule(value):
            yield f"import {name}"
        elif inspect.isfunction(value):
            yield from definitions(value, seen)
        elif name.isupper():
            yield f"{name} = {value!r}"
    yield source


def probe(function, *args):
    """A command that calls the function, and prints what it returns as a Python literal."""
    literals = [os.fspath(arg) if isinstance(arg, os.PathLike) else arg for arg in args]
    lines = [*definitions(function, {function.__name__})]
    lines.append(f"print(repr({function.__name__}(*{literals!r})))")
    return [PYTHON, "-I", "-S", "-c", "\n".join(lines)]


def shell(script, *args):
    return ["/bin/sh", "-ec", script, "sh", *map(str, args)]


def attempt(action, *args):
    """Gives "ok", or the name of the errno."""
    try:
        action(*args)
    except OSError as error:
        return errno.errorcode.get(error.errno, repr(error))
    return "ok"


def libc(name, *args):
    words = [ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args]
    returned = getattr(ctypes.CDLL(None, use_errno=True), name)(*words)
    if returned < 0:
        raise OSError(ctypes.get_errno(), name)
    return returned


def try_open(path, flags):
    return attempt(lambda: os.close(os.open(path, flags, 0o666)))


def text_of(path):
    """The file's text, or the name of the errno."""
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError as error:
        return errno.errorcode[error.errno]


def hold(value):
    """Reports now, then keeps the process alive until its input ends."""
    print(repr(value), flush=True)
    os.read(0, 1)
