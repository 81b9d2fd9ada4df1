python:
  files:
    main.py: |
      import getpass, mimetypes, multiprocessing, os, platform, pty, socket, ssl, sys, zoneinfo
      from datetime import datetime
      print(mimetypes.guess_type("a.deb")[0], socket.getservbyname("https"))
      print(socket.getprotobyname("tcp"), socket.gethostbyname("localhost"))
      print(platform.freedesktop_os_release()["ID"], "sitecustomize" in sys.modules)
      print(ssl.create_default_context().cert_store_stats())
      print(datetime(2020, 7, 1, tzinfo=zoneinfo.ZoneInfo("Europe/Paris")), datetime(2020, 7, 1).astimezone())
      print(bool(getpass.getuser()), os.isatty(pty.openpty()[1]))
      with multiprocessing.Pool(2) as pool:
          print(pool.map(abs, [-1, -2]))
  run: python3 main.py
  shows: |
    application/vnd.debian.binary-package 443
    [1, 2]

node:
  files:
    main.js: |
      const http = require("http"), os = require("os"), { Worker } = require("worker_threads");
      console.log(new Intl.NumberFormat("de-DE").format(1234.5), os.cpus().length > 0);
      console.log(os.networkInterfaces().lo[0].address, os.userInfo().username.length > 0);
      new Worker("require('worker_threads').parentPort.postMessage('served')", { eval: true })
        .on("message", (text) => {
          const server = http.createServer((_, reply) => reply.end(text));
          server.listen(0, "localhost", () =>
            http.get(`http://localhost:${server.address().port}`, { agent: false }, (reply) =>
              reply.on("data", (data) => { console.log(`${data}`); server.close(); })));
        });
  run: node main.js
  shows: |
    1.234,5 true
    served

perl:
  run: |
    perl -MNet::Config -MPOSIX -le 'print for @INC, sort keys %NetConfig;
      print scalar getservbyname("smtp", "tcp"); print setlocale(LC_CTYPE); print scalar getpwuid(0)'
  shows: |
    25
    C.UTF-8

ruby:
  run: |
    ruby -ropenssl -rresolv -ryaml -retc -e 'puts Resolv::Hosts.new.getaddresses("localhost").min
      puts YAML.load("a: [1, 2]")["a"].sum, Encoding.default_external, Etc.nprocessors
      puts OpenSSL::Config.load(OpenSSL::Config::DEFAULT_CONFIG_FILE).sections.sort'
    gem list --no-versions
  shows: |
    127.0.0.1
    rake

php:
  run: |
    php -m
    php -r 'echo php_ini_loaded_file(), "\n", ini_get("short_open_tag"), "\n";
      echo (new PDO("sqlite:a.db"))->query("select 6 * 7")->fetchColumn(), "\n";'
  shows: |
    pdo_sqlite
    42

lua:
  files:
    twice.lua: return function(n) return 2 * n end
  run: |
    lua -e 'local file = io.tmpfile(); file:write(require("twice")(21)); file:seek("set")
      print(file:read("a")); print(os.remove(os.tmpname()), io.popen("echo child"):read())'
  shows: "42"

tcl:
  files:
    main.tcl: |
      puts [clock format 0 -timezone :Asia/Tokyo -format %H:%M]
      puts "[encoding system] [package require msgcat] [exec echo child]"
  run: tclsh main.tcl
  shows: "09:00"

r:
  run: |
    Rscript -e 'writeLines(c(format(solve(matrix(c(2, 0, 0, 4), 2))[4]), .libPaths(),
      getOption("papersize"), names(getOption("repos"))))'
  shows: "0.25"

awk:
  run: echo 'één twee' | awk '{ print toupper($2), NF }'; gawk -M 'BEGIN { print 2 ^ 70, length("één") }'
  shows: 1180591620717411303424 3

zsh:
  run: zsh -c 'autoload -U compinit; compinit -u; print $+_comps[git]; cat <(print ${(U):-é})'
  shows: É

numpy:
  package: pypi/numpy
  run: |
    PYTHONPATH=pypi python3 -c 'import numpy; print(numpy.linalg.inv(numpy.eye(200) * 4).trace())'
  shows: "50.0"
