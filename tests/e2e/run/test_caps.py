"""The caps on what the commands read. Those of a policy's text are in test_policy_check.py."""

import gzip
import json
import os
import shutil
import subprocess

import pytest
from support.archives import Layout, config_of, folder, member, oci, tar
from support.audit_model import Log
from support.capping import KIB, MIB, Caps, capped_fixture  # noqa: F401

cap = Caps()
HUGE = 8 << 30
STARTS = {"names": ["read", "execve", "exit_group"], "action": "SCMP_ACT_ALLOW"}


@cap(64 * MIB, HUGE)
def request_bytes(capped, size):
    return capped.complaint("run", "--request", capped.padded('{"command": ["true"]}', size))


@cap(128, MIB)
def task_id(capped, size):
    return capped.run(task_id="a" * size)


@cap(256, 100000)
def artifact_patterns(capped, count):
    return capped.run(artifacts=[f"a{n}" for n in range(count)])


@cap(256, 1500)
def input_depth(capped, depth):
    top = capped.folder / "deep"
    subprocess.run(["mkdir", "-p", top / ("d/" * depth)], check=True)
    try:
        return capped.run("--input", top)
    finally:
        subprocess.run(["rm", "-r", top], check=True)


@cap(256, 2000)
def archive_depth(capped, depth):
    return capped.run("--input", capped.file(tar(member("d/" * depth + "f"))))


@cap(256, 2000)
def archive_folder_depth(capped, depth):
    return capped.run("--input", capped.file(tar(folder("d/" * depth))))


@cap(256, 2000)
def image_depth(capped, depth):
    return import_image(capped, tar(member("d/" * depth + "f")))


def long_path(size):
    return (("d" * 199 + "/") * (size // 200 + 1))[: size - 1] + "f"


@cap(4095, 50000)
def archive_path(capped, size):
    return capped.run("--input", capped.file(tar(member(long_path(size)))))


def import_image(capped, data):
    return capped.complaint("image", "import", "tried", capped.file(data))


@cap(256, 5000)
def image_layers(capped, count):
    return import_image(capped, oci(*[tar(member("f"))] * count))


@cap(8, 500)
def image_index_depth(capped, depth):
    layout = Layout()
    inner = layout.manifest([tar(member("f"))])
    for _ in range(depth - 1):
        inner = layout.blob({"manifests": [inner]})
    return import_image(capped, layout.as_tar(inner))


@cap(4 * MIB, 40 * MIB)
def image_json(capped, size):
    layout, layers = Layout(), [tar(member("f"))]
    config = json.dumps(config_of(layers)).ljust(size).encode()
    return import_image(capped, layout.as_tar(layout.manifest(layers, config)))


@cap(512, 40000)
def hosts_and_ports(capped, count):
    ports = ",".join(map(str, range(4000, 4000 + count)))
    policy = f'extends "medium"\nnetwork {{ allow "a.example" port {ports} }}'
    return capped.run("--policy", capped.file(policy))


@cap(16 * KIB, HUGE)
def secret(capped, size):
    path = capped.padded("s" * min(size, MIB), size)
    lines = f"""network {{ allow "a.example" port 443 }}
        credential a {{ from file "{path}"; header "A" "{{}}"; allow GET "https://a.example/" }}"""
    return capped.run("--with", lines)


@cap(MIB, HUGE)
def queries(capped, size):
    path = capped.padded("read /usr", size)
    return capped.complaint("policy", "explain", "medium", "--queries", path)


def profile_of(*entries):
    return json.dumps({"defaultAction": "SCMP_ACT_ERRNO", "syscalls": [STARTS, *entries]})


@cap(MIB, HUGE)
def profile_bytes(capped, size):
    return capped.complaint("policy", "import", capped.padded(profile_of(), size))


@cap(10000, 100000)
def profile_names(capped, count):
    entry = {**STARTS, "names": ["close"] * (count - len(STARTS["names"]))}
    return capped.complaint("policy", "import", capped.file(profile_of(entry)))


@cap(64, 10000)
def profile_comparisons(capped, count):
    tests = [{"index": 0, "value": n, "op": "SCMP_CMP_EQ"} for n in range(count)]
    entry = {**STARTS, "names": ["close"], "args": tests}
    return capped.complaint("policy", "import", capped.file(profile_of(entry)))


def check_lines(capped, lines):
    return capped.complaint("policy", "check", capped.file(f'extends "medium"\n{lines}'))


@cap(MIB, HUGE, "1 MiB")
def policy_bytes(capped, size):
    return capped.complaint("policy", "check", capped.padded('extends "medium"', size))


@cap(4095, 1 << 70)
def errno(capped, number):
    return check_lines(capped, f"syscalls {{ deny link errno {number} }}")


def add_limit(name, most, unit):
    def attempt(capped, value):
        return check_lines(capped, f"limits {{ {name} {value}{unit} }}")

    attempt.__name__ = f"limit_{name}"
    cap(most, 1 << 70, f"{most}{unit}")(attempt)


for limit in [
    *((name, 8760, "h") for name in ("wall", "cpu")),
    *((name, 1024, "TiB") for name in ("memory", "disk", "output")),
    ("grace", 1, "h"),
    ("cpus", 4096, ""),
    ("pids", 4000000, ""),
    ("files", 4000000000, ""),
]:
    add_limit(*limit)


@cap(64, 1 << 70, "64GiB")
def record_limit(capped, gibibytes):
    return capped.run("--record", "--record-limit", f"{gibibytes}GiB")


@cap(3600, 1 << 70)
def ship_interval(capped, seconds, variable="SEALCELL_SHIP_INTERVAL"):
    capped.run()
    env = {"SEALCELL_ON_CHECKPOINT": "cat", variable: str(seconds)}
    return capped.complaint("audit", "ship", env=env)


@cap(3600, 1 << 70)
def ship_timeout(capped, seconds):
    return ship_interval(capped, seconds, "SEALCELL_SHIP_TIMEOUT")


@cap(2000, 1 << 70)
def report_tasks(capped, count):
    capped.run()
    return capped.complaint("audit", "report", "--max-tasks", count)


@cap(64 * MIB, HUGE)
def receipt_bytes(capped, size):
    receipt = json.dumps(capped.result("true", "--receipt")["receipt"])
    return capped.complaint("audit", "verify", "--receipt", capped.padded(receipt, size))


def verify_fleet(capped, keys, node="a"):
    log, fleet = Log().task("t"), capped.folder / "fleet"
    shutil.rmtree(fleet, ignore_errors=True)
    fleet.mkdir()
    (fleet / f"{node[:244]}.jsonl").write_bytes(log.export())
    (fleet / f"{node[:244]}.checkpoint").write_text(log.checkpoint())
    listed = capped.padded(f"{node} {log.key.strip()}\n", keys)
    return capped.complaint("audit", "verify", "--fleet", fleet, "--keys", listed)


@cap(4 * MIB, HUGE)
def fleet_keys_bytes(capped, size):
    return verify_fleet(capped, size)


@cap(244, MIB)
def fleet_node_name(capped, size):
    return verify_fleet(capped, 2 * MIB, "n" * size)


@cap(40000, 120000)
def fleet_files(capped, count):
    """Nodes without a key make a verdict of 1. Only 2 says that the folder was not read."""
    fleet = capped.folder / "fleet"
    fleet.mkdir(exist_ok=True)
    for number in range(len(os.listdir(fleet)), count):
        os.mknod(fleet / f"{number // 2}.{('jsonl', 'checkpoint')[number % 2]}")
    done = capped("audit", "verify", "--fleet", fleet, "--keys", capped.file(f"a {Log().key}"))
    return None if done.returncode == 1 else done.stderr


@pytest.mark.parametrize("tried", cap)
def test_a_cap_can_be_reached_and_is_named_when_passed(capped, tried):
    tried.check(capped)


@pytest.mark.parametrize(
    "piece, count, words",
    [
        ("{},", 499_990, "must be a string"),
        ("{},", 20_000_000, "cap of 1000000 JSON values"),
        ("[", 14, "expected"),
        ("[", 20_000_000, "cap of 16"),
    ],
)
def test_a_request_of_tiny_values_is_refused_in_little_memory(capped, piece, count, words):
    request = capped.file(f'{{"command": [{piece * count}0]}}')
    assert words in capped.complaint("run", "--request", request)


@pytest.mark.parametrize("count, words", [(999_990, "not a receipt"), (20_000_000, "2000000")])
def test_a_receipt_of_tiny_values_is_refused_in_little_memory(capped, count, words):
    receipt = capped.file(f'{{"records": [{"{}," * count}0]}}')
    assert words in capped.complaint("audit", "verify", "--receipt", receipt, "--key", Log().key)


def test_a_command_too_large_for_a_record_leaves_the_log_sound(capped):
    assert capped.run() is None
    assert "16777216" in capped.run(command=["true", *["\x01" * 100000] * 40])
    assert capped.complaint("audit", "verify") is None


def test_a_file_larger_than_any_archive_may_hold_is_refused_by_its_header(capped):
    info, _ = member("large", size=1 << 40)
    archive = capped.file(gzip.compress(info.tobuf() + bytes(MIB)))
    assert str(64 << 30) in capped.run("--with", "limits { disk unlimited }", "--input", archive)


@pytest.mark.parametrize(
    "path, is_kept",
    [("d/" * 256 + "f", 1), ("d/" * 257 + "f", 0), (long_path(4095), 1), (long_path(4096), 0)],
    ids=["256 deep", "257 deep", "4095 long", "4096 long"],
)
def test_artifacts_are_looked_for_only_so_deep(capped, path, is_kept):
    parent, name = os.path.split(path)
    script = f"mkdir -p {parent}; cd -P {parent[:2000]}; cd -P ./{parent[2000:]}; : >{name}"
    result = capped.result(script, "--artifact", "**", "--output", "out")
    subprocess.run(["rm", "-rf", capped.folder / "out"], check=True)
    assert [kept["path"] for kept in result["artifacts"]] == [path] * is_kept
    assert ("too_deep" in [skip["reason"] for skip in result["artifacts_skipped"]]) != is_kept


def test_a_huge_hole_is_too_large_for_an_artifact_but_fits_in_a_checkpoint(capped):
    result = capped.result("truncate -s 1T large", "--artifact", "large", "--workspace", "w")
    assert result["artifacts_skipped"] == [{"path": "large", "reason": "too_large"}]
    assert result["error"]["code"] == "artifacts_failed"
    assert (result["workspace"]["after"]["checkpoint"], result["workspace"]["skipped"]) == (1, [])


def test_captured_output_stops_at_16_mib(capped):
    for size in (16 * MIB, 200 * MIB):
        result = capped.result(f"yes abcdefghijklmno | head -c {size}")
        assert (len(result["stdout"]), result["truncated"]) == (16 * MIB, size > 16 * MIB)


def test_a_manifest_far_over_its_cap_is_refused(capped):
    request = capped.file(json.dumps({"command": ["true"], "stdin": "x" * 5 * MIB}))
    assert "250" in capped.complaint("job", "--request", request, "--container-image", "a")
