postgresql:
  run: |
    PATH=$(ls -d /usr/lib/postgresql/*/bin | tail -1):$PATH
    quietly initdb --no-sync --auth trust --username owner data
    serve postgres -D data -k "$TMPDIR" -F
    once_ready pg_isready -h localhost
    /usr/bin/psql -h localhost -U owner -At postgres -c 'create table t as select generate_series(1, 9) n' \
      -c 'select sum(n) from t' -c 'show timezone' -c 'show dynamic_shared_memory_type' -c 'show server_encoding'
  shows: "45"

redis:
  run: |
    serve redis-server --bind 127.0.0.1 --unixsocket redis.sock
    once_ready redis-cli ping
    redis-cli incrby n 42
    redis-cli -s redis.sock bgsave
    once_ready test -e dump.rdb
    redis-check-rdb dump.rdb | grep -o '[0-9]* keys read'
  shows: 1 keys read

nginx:
  files:
    site/a.css: "p {}\n"
    nginx.conf: |
      daemon off;
      pid nginx.pid;
      events {}
      http {
          include /etc/nginx/mime.types;
          access_log off;
          client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
          uwsgi_temp_path temp; scgi_temp_path temp;
          sendfile on;
          server { listen localhost:8080; root site; }
      }
  run: |
    serve nginx -p "$PWD" -c nginx.conf -e stderr
    once_ready curl -f localhost:8080/a.css
    curl -sS -w '%{content_type}\n' localhost:8080/a.css
  shows: text/css

sqlite:
  run: |
    sqlite3 a.db 'pragma journal_mode = wal; create virtual table t using fts5(text);
      insert into t values ("one two"), ("three"); vacuum; select * from t("two")'
  shows: one two

openssl:
  run: |
    quietly openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout key -out cert
    openssl x509 -in cert -noout -ext basicConstraints
    serve openssl s_server -accept localhost:8443 -key key -cert cert -www
    once_ready curl --cacert cert https://localhost:8443
    curl -sS --cacert cert -o /dev/null -w '%{http_code}\n' https://localhost:8443
  shows: "200"
