#!/bin/sh
# Usage: make-site.sh FOLDER
# Makes a kustomization for your cluster, with a certificate and a token. It keeps one that is there.
set -eu
umask 077

[ $# -eq 1 ] || { echo "usage: $0 FOLDER" >&2 && exit 2; }
examples=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1"
cd "$1"
[ ! -e kustomization.yaml ] || exit 0

openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 -batch \
    -subj /CN=sealcell -addext subjectAltName=DNS:sealcell.sealcell.svc \
    -keyout tls.key -out tls.crt 2>openssl.log || { cat openssl.log >&2 && exit 2; }
rm openssl.log

token=$(sealcell token)
echo "$token" | sed -n 's/^token  *//p' >token
sha256=$(echo "$token" | sed -n 's/^token_sha256  *//p')
cp -R "$examples/service" .
sed "s/\"0\{64\}\"/\"$sha256\"/" "$examples/service/service.json" >service/service.json

cat >kustomization.yaml <<'END'
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sealcell
resources: [service]
images:
  - {name: example.org/sealcell, newName: example.org/sealcell}  # newName is your registry's
secretGenerator:
  - {name: sealcell-tls, type: kubernetes.io/tls, files: [tls.crt, tls.key]}
END
