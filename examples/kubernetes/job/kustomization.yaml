# One task as a Job. `sealcell job --request request.json` makes job.json.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - job.json
images:
  - {name: example.org/sealcell, newName: example.org/sealcell}  # newName is your registry's
