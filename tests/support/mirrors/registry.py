"""Debian's docker-registry, on the loopback of a network namespace with no route out."""

import base64
import gzip
import http.client
import json
import socket
import subprocess

from conftest import SLOWDOWN
from support import host
from support.archives import config_of, sha256

USER, PASSWORD = "tester", "made-up-password"
HTPASSWD = f"{USER}:$2b$04$abcdefghijklmnopqrstuuO1jF9ESPL.ukSEZLHaNkHI8/ztECE2C\n"
MEDIA_TYPES = {
    "oci": {
        "index": "application/vnd.oci.image.index.v1+json",
        "manifest": "application/vnd.oci.image.manifest.v1+json",
        "config": "application/vnd.oci.image.config.v1+json",
        "layer": "application/vnd.oci.image.layer.v1.tar+gzip",
    },
    "docker": {
        "index": "application/vnd.docker.distribution.manifest.list.v2+json",
        "manifest": "application/vnd.docker.distribution.manifest.v2+json",
        "config": "application/vnd.docker.container.image.v1+json",
        "layer": "application/vnd.docker.image.rootfs.diff.tar.gzip",
    },
}


def login_file(path, address, password=PASSWORD):
    login = base64.b64encode(f"{USER}:{password}".encode()).decode()
    path.write_text(json.dumps({"auths": {address: {"auth": login}}}))
    return path


def describe(media_type, data):
    return {"mediaType": media_type, "digest": f"sha256:{sha256(data)}", "size": len(data)}


class Registry:
    """Each of its servers shows the same images. The first is open, and takes the pushes."""

    def __init__(self, network, folder):
        self.network, self.folder, self.servers = network, folder, []
        self.address = self.serve(5000)

    def serve(self, port, needs_login=False, tls=None):
        config = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(self.folder / "storage")}},
            "http": {"addr": f":{port}", **({"tls": tls} if tls else {})},
        }
        if needs_login:
            logins = self.folder / "htpasswd"
            logins.write_text(HTPASSWD)
            config["auth"] = {"htpasswd": {"realm": "test", "path": str(logins)}}
        path = self.folder / f"{port}.json"
        path.write_text(json.dumps(config))
        line = [*self.network.enter, "docker-registry", "serve", path]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.servers.append(subprocess.Popen(line, env={"PATH": "/usr/bin:/bin"}, **quiet))

        def is_listening():
            with self.network.socket(socket.AF_INET, socket.SOCK_STREAM) as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        host.wait_until(is_listening, "the registry to listen", 30 * SLOWDOWN)
        return f"127.0.0.1:{port}"

    def ask(self, method, target, body=None, media_type="application/octet-stream"):
        connection = http.client.HTTPConnection(self.address)
        connection.auto_open = False
        with self.network.socket(socket.AF_INET, socket.SOCK_STREAM) as connection.sock:
            connection.sock.connect(("127.0.0.1", 5000))
            connection.request(method, target, body, {"Content-Type": media_type})
            reply = connection.getresponse()
            assert reply.status in (201, 202), reply.read()
            return reply.headers["Location"].partition(self.address)[2]

    def push_blob(self, name, media_type, data):
        upload = self.ask("POST", f"/v2/{name}/blobs/uploads/")
        self.ask("PUT", f"{upload}&digest=sha256:{sha256(data)}", data)
        return describe(media_type, data)

    def push_document(self, name, tag, media_type, **members):
        data = json.dumps({"schemaVersion": 2, "mediaType": media_type, **members}).encode()
        described = describe(media_type, data)
        self.ask("PUT", f"/v2/{name}/manifests/{tag or described['digest']}", data, media_type)
        return described

    def push(self, name, tag, layers, form="oci", **settings):
        """Returns the manifest's descriptor."""
        types = MEDIA_TYPES[form]
        config = json.dumps(config_of(layers, **settings)).encode()
        packed = [gzip.compress(layer, 1, mtime=0) for layer in layers]
        return self.push_document(
            *(name, tag, types["manifest"]),
            config=self.push_blob(name, types["config"], config),
            layers=[self.push_blob(name, types["layer"], data) for data in packed],
        )

    def push_index(self, name, tag, by_architecture, form="oci"):
        manifests = [
            {**manifest, "platform": {"os": "linux", "architecture": architecture}}
            for architecture, manifest in by_architecture.items()
        ]
        return self.push_document(name, tag, MEDIA_TYPES[form]["index"], manifests=manifests)

    def stored_blob(self, digest):
        name = digest.removeprefix("sha256:")
        return self.folder / "storage/docker/registry/v2/blobs/sha256" / name[:2] / name / "data"

    def close(self):
        for server in self.servers:
            server.kill()
            server.wait(30 * SLOWDOWN)
