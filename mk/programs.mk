# What each program may link. It is built from programs/NAME, the folders beneath that, and its row:
#
#   links  Library folders, each without the folders beneath it. A call into any other fails to link.
#   libs   System libraries that are linked statically, unless LINK=shared.
#   loads  System libraries that are loaded at run time. They are heavy, so only helpers have them.
#   kind   main: build/sealcell. host: a helper. jailed: a helper that starts for each task of a
#          guest, so it is linked like main. guest: it runs in a guest, and brings its libraries.
#          alone: it runs in any task's root, so it is static whatever LINK says, and has no libs.
#
# libsealcell links none of the project's folders; see mk/lib.mk.

PROGRAMS := sealcell proxy frontend unpack bpf executor probe relay agent

BASE := base base/fs base/ipc base/privilege
RESOLVER := policy-lang policy-lang/diagnostics compiler/resolve compiler/policy compiler/network compiler/seccomp

sealcell.kind := main
sealcell.links = $(filter-out %/relay %/agent %/mux %/fuse %/microvm/sync runtime/http runtime/confine,$(LIBRARY_DIRS))
sealcell.libs := sqlite3 libsodium libseccomp jansson nettle unistring

# These three parse hostile input. They must link neither the policy parser nor libseccomp; their
# filters are compiled at build time by mk/filters.mk.
proxy.kind := host
proxy.links := $(BASE) compiler/network runtime/confine runtime/http runtime/replay
proxy.libs := libsodium jansson nettle
proxy.loads := libevent libcares openssl zlib libbrotlidec libzstd libnghttp2

frontend.kind := host
frontend.links := $(BASE) policy-lang/diagnostics compiler/policy runtime/confine runtime/http \
	runtime/ipc runtime/request
frontend.libs := libsodium jansson nettle
frontend.loads := libevent_openssl libevent openssl zlib

unpack.kind := host
unpack.links := $(BASE) runtime/cell/protocol runtime/confine
unpack.libs := libsodium jansson nettle
unpack.loads := libarchive zlib

bpf.kind := host
bpf.links := $(BASE)
bpf.loads := libbpf

executor.kind := alone
executor.links := $(BASE) runtime/cell/protocol

probe.kind := alone
probe.links := $(BASE)

relay.kind := jailed
relay.links := $(BASE) base/disk compiler/seccomp backends/linux/child backends/guest/mux \
	backends/guest/protocol backends/gvisor/relay backends/microvm backends/microvm/fuse \
	backends/microvm/sync backends/microvm/qemu backends/microvm/firecracker
relay.libs := libsodium jansson

agent.kind := guest
agent.links := $(BASE) base/disk $(RESOLVER) compiler/etc compiler/plan backends backends/linux backends/linux/child \
	backends/linux/project backends/linux/review backends/linux/trace backends/namespace \
	backends/guest/mux backends/guest/protocol backends/gvisor/agent backends/microvm/agent \
	backends/microvm/sync
agent.libs := libsodium libseccomp jansson nettle
