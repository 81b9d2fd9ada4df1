# There is no network, so each package manager installs a package that the case made.

uv:
  package: pypi/uv
  files: &wheel
    wheel/twice.py: "def main(): print(2 * 21)"
    wheel/twice-1.dist-info/METADATA: "Metadata-Version: 2.1\nName: twice\nVersion: 1\n"
    wheel/twice-1.dist-info/WHEEL: "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    wheel/twice-1.dist-info/entry_points.txt: "[console_scripts]\ntwice = twice:main\n"
    wheel/twice-1.dist-info/RECORD: ""
  # A task's home and workspace are two mounts, so uv cannot link to its cache, and would warn.
  run: |
    export UV_LINK_MODE=copy
    (cd wheel; python3 -m zipfile -c ../twice-1-py3-none-any.whl *)
    uv venv --offline 2>&1
    uv pip install --offline --no-index --find-links . twice 2>&1 | sed -E 's/ in [0-9.]+m?s$//'
    .venv/bin/twice
  shows: "42"

pip:
  files: *wheel
  run: |
    (cd wheel; python3 -m zipfile -c ../twice-1-py3-none-any.whl *)
    python3 -m venv --without-pip .venv
    pip --python .venv install --no-index --find-links . twice
    .venv/bin/twice
  shows: "42"

npm:
  files: &node_project
    package.json: |
      {"name": "main", "version": "1.0.0", "license": "MIT", "scripts": {"start": "twice"},
       "dependencies": {"twice": "file:twice.tgz"}}
    package/package.json: '{"name": "twice", "version": "1.0.0", "bin": "twice.js"}'
    package/twice.js: "#!/usr/bin/env node\nconsole.log(2 * 21);\n"
  run: tar czf twice.tgz package; quietly npm install --offline --no-audit; npm start --offline
  shows: "42"

pnpm:
  package: npm/pnpm
  files: *node_project
  run: tar czf twice.tgz package; quietly pnpm install --offline; pnpm --silent start
  shows: "42"

yarn:
  package: npm/yarn
  files: *node_project
  run: tar czf twice.tgz package; yarn --silent install --offline; yarn --silent --offline start
  shows: "42"

cargo:
  files:
    Cargo.toml: |
      package = { name = "main", version = "1.0.0", edition = "2021" }
      dependencies.twice.path = "twice"
    src/main.rs: fn main() { println!("{}", twice::of(21)); }
    twice/Cargo.toml: package = { name = "twice", version = "1.0.0" }
    twice/src/lib.rs: "pub fn of(n: i32) -> i32 { 2 * n }"
  run: cargo run --offline --quiet
  shows: "42"

maven:
  files:
    pom.xml: |
      <project>
        <modelVersion>4.0.0</modelVersion>
        <groupId>org.example</groupId><artifactId>main</artifactId><version>42</version>
        <build><resources><resource>
          <directory>text</directory><filtering>true</filtering>
        </resource></resources></build>
      </project>
    text/version: "version ${project.version}\n"
  run: |
    plugin=$(ls /usr/share/maven-repo/org/apache/maven/plugins/maven-resources-plugin | head -1)
    cp -Rs /usr/share/maven-repo repository
    quietly mvn --batch-mode --offline -Dmaven.repo.local=repository \
      "org.apache.maven.plugins:maven-resources-plugin:$plugin:resources"
    cat target/classes/version
  shows: version 42

dpkg:
  files:
    root/DEBIAN/control: |
      Package: main
      Version: 1
      Architecture: all
      Maintainer: none <none@example.org>
      Description: none
  run: |
    fakeroot sh -c 'touch root/file; chown root:root root; chown 7:7 root/file
      dpkg-deb --build root main.deb'
    dpkg-deb --fsys-tarfile main.deb | tar tv --numeric-owner ./file | cut -d' ' -f2
    dpkg-vendor --query vendor; dpkg-query --show dpkg
  shows: 7/7
