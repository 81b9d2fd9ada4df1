git-lfs:
  files:
    .gitattributes: "*.bin filter=lfs -text\n"
    a.bin: large
  run: |
    git init -q -b main; git add .gitattributes a.bin
    git -c user.name=n -c user.email=n@example.org commit -qm one
    git cat-file -p HEAD:a.bin
    git clone -q . copy; cat copy/a.bin
  shows: size 5

chromium:
  files:
    page.html: |
      <p id="p" style="font-family: monospace; display: inline">text</p>
      <script>p.title = p.offsetWidth; document.write("\n", 6 * 7, "\n")</script>
  # Its own sandbox needs a user namespace, which `medium` denies.
  run: |
    chromium --headless --no-sandbox --disable-gpu --disable-background-networking \
      --dump-dom page.html 2>log || cat log >&2
  shows: "42"

fontconfig:
  run: fc-match monospace; fc-match serif; fc-match -f '%{scalable}\n' sans
  shows: "True"

gdb:
  files:
    main.c: int twice(int n) { return 2 * n; } int main(void) { return twice(21) != 42; }
  # A task cannot write to /proc, so gdb warns, and then reaches memory through ptrace.
  run: |
    gcc -g main.c
    gdb -batch -ex 'break twice' -ex run -ex 'print n' -ex 'print &twice' a.out 2>&1 |
      grep -v '^warning: opening /proc/.*/mem file'
  shows: $1 = 21

strace:
  run: strace -f -qq -e trace=chdir -e signal=none -o log sh -c '(cd /usr)'; grep -o 'chdir(.*)' log
  shows: chdir("/usr")

gnupg:
  run: |
    quietly gpg --batch --passphrase '' --quick-generate-key n@example.org ed25519
    echo signed | gpg --sign | gpg --decrypt 2>/dev/null
    gpgconf --kill all
  shows: signed

openssh:
  run: |
    ssh-keygen -q -t ed25519 -N '' -C mine -f key
    export SSH_AUTH_SOCK=$TMPDIR/agent
    serve ssh-agent -D -a "$SSH_AUTH_SOCK"
    once_ready ssh-add key
    ssh-add -l | cut -d' ' -f3-
  shows: mine (ED25519)

vim:
  files:
    a.py: "x = 1\n"
  run: |
    vim --not-a-term -c 'call writefile([&compatible, &runtimepath =~ "/etc/vim"], "out")' -c 's/1/2/' -c wq a.py >/dev/null
    cat a.py out
  shows: x = 2

man:
  run: |
    printf '.TH A 1\n.SH NAME\na \\- one-line page\n' >a.1
    man -l a.1 | sed -n 's/^ *//; /page/p'; manpath -g
  shows: a - one-line page

tex:
  files:
    a.tex: '\count0=6 \multiply\count0 by 7 \immediate\write16{\the\count0} text \bye'
  run: pdftex a.tex | grep -x 42; file -b --mime-type a.pdf
  shows: application/pdf

aspell:
  run: echo right wrnog | aspell --lang en list
  shows: wrnog

coreutils:
  run: |
    echo text >a; install -m 640 a b; cp -a b c; stat -c %a c
    tar --owner root --group root -cJf a.tar.xz a; tar tvf a.tar.xz | cut -d' ' -f2
    file -b --mime-type a.tar.xz; df . >/dev/null; nproc; locale charmap
    ps -o comm= -p $$; script -qc 'test -t 0 && echo terminal' /dev/null
    hostname -f >/dev/null; getent hosts localhost >/dev/null; lscpu | grep -E '^(Architecture|CPU\(s\))'
  shows: root/root
