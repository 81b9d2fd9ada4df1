"""Packages for the mock internet to serve."""

import io
import subprocess
import zipfile

from support.archives import sha256


def publish_wheel(internet):
    wheel, name = io.BytesIO(), "sample-1.0-py3-none-any.whl"
    metadata = "Metadata-Version: 2.1\nName: sample\nVersion: 1.0\n"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("sample-1.0.dist-info/METADATA", metadata)
        archive.writestr("sample-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr("sample-1.0.dist-info/RECORD", "")
        archive.writestr("sample.py", "ANSWER = 42\n")
    index = f'<a href="/{name}">{name}</a>'.encode()
    internet.files["/simple/sample/"] = (index, {"Content-Type": "text/html"})
    internet.files[f"/{name}"] = (wheel.getvalue(),)
    return name


def publish_deb(internet, folder):
    """A flat repository at /debian. The script does what many real ones do as root."""
    control = "Package: greeter\nVersion: 1.0\nArchitecture: all\nMaintainer: <test@example.org>\n"
    control += "Description: says hello\n"
    files = {
        "DEBIAN/control": control,
        "DEBIAN/postinst": "#!/bin/sh -e\numask 077; echo key >/etc/greeter.key\n"
        "chown 42:42 /etc/greeter.key\n",
        "usr/bin/greet": "#!/bin/sh\necho hello\n",
    }
    for name, text in files.items():
        path = folder / "greeter" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
    line = ["dpkg-deb", "-Zgzip", "--root-owner-group", "--build", "greeter"]
    subprocess.run(line, cwd=folder, check=True, capture_output=True)
    package = (folder / "greeter.deb").read_bytes()
    index = f"{control}Filename: greeter.deb\nSize: {len(package)}\nSHA256: {sha256(package)}\n"
    release = "Date: Sat, 01 Jan 2000 00:00:00 UTC\n"
    release += f"SHA256:\n {sha256(index.encode())} {len(index)} Packages\n"
    internet.files["/debian/greeter.deb"] = (package,)
    internet.files["/debian/./Packages"] = (index.encode(),)
    internet.files["/debian/./Release"] = (release.encode(),)
    for absent in ("InRelease", "Release.gpg"):
        internet.files[f"/debian/./{absent}"] = (b"", {}, 404)
