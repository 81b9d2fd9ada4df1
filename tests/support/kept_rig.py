"""A tenant whose cells are paused, resumed and forked."""

import io
import json
import tarfile

from support import host
from support.service_rig import PATIENCE

PROFILES = {"process": "low", "gvisor": "high"}
# What a checkpoint must keep, in both folders, with a listing that shows all of it.
FILL = """for top in . "$HOME"; do (cd "$top"
    mkdir -p a/b empty; echo one >a/b/f; ln a/b/f hard; ln -s a/b/f soft; chmod 751 a/b/f
    truncate -s 9M holes; head -c 600K /dev/urandom >random; touch -d @86400 a/b/f a; chmod 555 a/b
) done"""
SURVEY = """for top in . "$HOME"; do (cd "$top"
    find . -mindepth 1 -printf '%p %y %m %T@ %l\\n' | sort
    find . -type f -printf '%p %n\\n' | sort; find . -type f | sort | xargs -r cksum
) done"""


class Keeper:
    """The tenant "a". The tenant "b" has the same settings."""

    def __init__(self, rig, backend="namespace", lines="", quotas=None, **settings):
        self.rig, self.backend, self.settings = rig, backend, settings
        self.configure(lines, quotas)
        self.start()

    def configure(self, lines="", quotas=None, names=("default",)):
        lines += "\naccept emulation" * (self.backend == "microvm")
        policy = self.rig.policy("kept", lines, PROFILES.get(self.backend, "medium"))
        tenant = {"backend": self.backend, "policies": dict.fromkeys(names, policy)}
        tenant |= {"pool": {"max": 0}, "quotas": quotas or {}}
        self.rig.configure({"a": tenant, "b": tenant}, **self.settings)

    def reload(self, *words, **changes):
        self.configure(*words, **changes)
        assert self.rig.service.reload() == "sealcell: reloaded"

    def start(self):
        self.rig.start("--config", self.rig.config)
        self.client = self.rig.client("a")

    def open(self, name="c", script=None, query="", **fields):
        opened = self.client.ok("POST", f"/v1/cells{query}", {"cell_id": name, **fields})
        if script:
            self.sh(script, name)
        return opened

    def sh(self, script, name="c"):
        ran = self.client.run_in(name, "sh", "-ec", script)
        assert (ran["exit_code"], ran["cell_id"]) == (0, name), ran
        return ran["stdout"]

    def post(self, action, name="c", body=None):
        return self.client.ask("POST", f"/v1/cells/{name}/{action}", body)

    def pause(self, name="c"):
        return self.client.ok("POST", f"/v1/cells/{name}/pause")

    def resume(self, name="c", query="", **changes):
        return self.client.ok("POST", f"/v1/cells/{name}/resume{query}", changes)

    def fork(self, name="c", query="", **changes):
        forks = self.client.ok("POST", f"/v1/cells/{name}/fork{query}", changes)["cells"]
        assert [fork.get("error") for fork in forks] == [None] * len(forks)
        return [fork["cell_id"] for fork in forks]

    def status(self, name="c"):
        return self.client.ok("GET", f"/v1/cells/{name}")

    def delete(self, name="c"):
        return self.client.ok("DELETE", f"/v1/cells/{name}")

    def states(self, query=""):
        listed = self.client.ok("GET", f"/v1/cells{query}")["cells"]
        assert len({cell["cell_id"] for cell in listed}) == len(listed)
        return {cell["cell_id"]: cell["state"] for cell in listed}

    def await_paused(self, name="c"):
        host.wait_until(lambda: self.states().get(name) == "paused", f"{name} to pause", PATIENCE)
        return self.status(name)

    def exported(self, name="c", folder="workspace"):
        data = self.client.ok("GET", f"/v1/cells/{name}/export?folder={folder}")
        with tarfile.open(fileobj=io.BytesIO(data)) as archive:
            files = [each for each in archive if each.isfile()]
            return {each.name: archive.extractfile(each).read() for each in files}

    @property
    def store(self):
        return self.rig.sealcell.state / "cells" / "a"

    def stored(self):
        return [entry.name for entry in host.entries(self.store) if entry.name != ".lower"]

    def supervisors(self):
        tasks = json.loads(self.rig.sealcell("ps", "--json").stdout)["tasks"]
        return [task["supervisor"] for task in tasks if task["supervisor"]]

    def savers(self):
        found = host.processes(self.rig.box.marker)
        return [pid for pid in found if host.living_name(pid) == "sealcell-saver"]

    def acts(self, action):
        done = self.rig.records("store", action=action, phase="done")
        return [record for record in done if record["kind"] == "cell"]
