gcc:
  files:
    Makefile: |
      LDLIBS = $(shell pkg-config --libs zlib)
      CFLAGS = -fopenmp
      main:
    main.c: |
      #include <stdio.h>
      #include <zlib.h>
      int main(void) {
          int sum = 0;
      #pragma omp parallel for reduction(+ : sum)
          for (int i = 0; i < 10; i++) sum += i;
          printf("%d %lx\n", sum, crc32(0, (const Bytef *)"a", 1));
      }
  run: make; ./main; ldconfig -p | grep -c libz.so
  shows: 45 e8b7be43

g++:
  files:
    main.cc: |
      #include <cstdio>
      int main() { try { throw 42; } catch (int n) { std::printf("caught %d\n", n); } }
  run: c++ -flto main.cc; ./a.out
  shows: caught 42

asan:
  files:
    main.c: |
      #include <stdio.h>
      #include <stdlib.h>
      int main(int count, char **words) { char *p = malloc(9); if (count > 1) p = 0; free(p); puts("ran"); }
  run: |
    gcc -fsanitize=address main.c; ./a.out
    { ./a.out leak 2>&1 || true; } | grep SUMMARY
  shows: "SUMMARY: AddressSanitizer: 9 byte(s) leaked in 1 allocation(s)."

clang:
  files:
    main.c: |
      #include <stdio.h>
      int main(void) { puts("built by clang"); }
  # Clang chooses the linker's options by the distribution that it finds.
  run: |
    clang main.c; ./a.out; readelf -SW a.out | grep -o '\.[a-z.]*hash'
  shows: built by clang

cmake:
  files:
    CMakeLists.txt: |
      cmake_minimum_required(VERSION 3.18)
      project(main C)
      set(CMAKE_INSTALL_PREFIX /usr)
      include(GNUInstallDirs)
      find_package(ZLIB REQUIRED)
      add_executable(main main.c)
      target_compile_definitions(main PRIVATE LIBDIR="${CMAKE_INSTALL_LIBDIR}")
    main.c: |
      #include <stdio.h>
      int main(void) { puts("built by CMake"); puts(LIBDIR); }
  run: quietly cmake -G Ninja -B out; quietly cmake --build out; out/main
  shows: built by CMake

meson:
  files:
    meson.build: |
      project('main', 'c')
      executable('main', 'main.c', c_args: '-DLIBDIR="@0@"'.format(get_option('libdir')))
    main.c: |
      #include <stdio.h>
      int main(void) { puts("built by Meson"); puts(LIBDIR); }
  run: quietly meson setup out; quietly ninja -C out; out/main
  shows: built by Meson

autoconf:
  files:
    configure.ac: |
      AC_INIT([main], [1])
      AC_PROG_CC
      AC_CHECK_FUNCS([fork])
      AC_OUTPUT
  run: autoconf; ./configure
  shows: checking for fork... yes

go:
  files:
    go.mod: module example.org/main
    main.go: |
      package main

      func main() { done := make(chan int); go func() { done <- 42 }(); println(<-done) }
  run: go run . 2>&1; go env GOROOT CGO_ENABLED
  shows: "42"

java:
  files:
    Main.java: |
      import java.security.*;
      public class Main {
          public static void main(String[] words) throws Exception {
              System.out.println(java.util.Arrays.toString(Security.getProviders()));
              var trust = javax.net.ssl.TrustManagerFactory.getInstance("PKIX");
              trust.init((KeyStore) null);
              var manager = (javax.net.ssl.X509TrustManager) trust.getTrustManagers()[0];
              System.out.println(manager.getAcceptedIssuers().length);
              System.out.println(java.util.logging.Logger.getLogger("").getHandlers().length);
              System.out.println(java.time.ZoneId.systemDefault());
              System.out.println(java.nio.file.Files.getFileStore(java.nio.file.Path.of(".")).getUsableSpace() > 0);
              System.out.println("AES " + javax.crypto.Cipher.getMaxAllowedKeyLength("AES"));
          }
      }
  run: javac Main.java; java Main
  shows: AES 2147483647

typescript:
  package: npm/typescript
  files:
    main.ts: "const n: number = 'text';"
  run: tsc --lib es5 --skipLibCheck main.ts || cat main.js
  shows: "main.ts(1,7): error TS2322: Type 'string' is not assignable to type 'number'."

esbuild:
  package: npm/esbuild
  files:
    main.ts: import { n } from "./n"; console.log(n * 2);
    n.ts: "export const n: number = 21;"
  run: esbuild --bundle main.ts | node
  shows: "42"

ruff:
  package: pypi/ruff
  files:
    ruff.toml: lint.select = ["F401"]
    main.py: import os
  run: ruff check --output-format concise --exit-zero main.py
  shows: "main.py:1:8: F401 [*] `os` imported but unused"
