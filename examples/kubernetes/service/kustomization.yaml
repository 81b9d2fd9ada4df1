# The service on every node. It needs the Secret that ../make-site.sh makes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sealcell
resources:
  - namespace.yaml
  - daemonset.yaml
  - service.yaml

# Its name ends in a digest, so a change replaces the pods, one node at a time.
configMapGenerator:
  - name: sealcell-config
    files:
      - service.json
      - task.policy
