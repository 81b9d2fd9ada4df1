# docs/reference/kubernetes.md says what each privilege is for.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: sealcell
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: sealcell
      app.kubernetes.io/component: service
  template:
    metadata:
      labels: *labels
      annotations:
        kubectl.kubernetes.io/default-container: sealcell
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The drain in service.json, then the tasks' grace and their teardown.
      terminationGracePeriodSeconds: 60
      containers:
        - name: sealcell
          image: example.org/sealcell:0.1.0
          args:
            - serve
            - --config=/etc/sealcell/service.json
            - --listen=0.0.0.0:8443
            - --tls-cert=/run/secrets/tls/tls.crt
            - --tls-key=/run/secrets/tls/tls.key
          ports:
            - {name: https, containerPort: 8443}
          startupProbe:
            httpGet: &health {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: *health
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 500m, memory: 3328Mi}
            limits: {memory: 3328Mi}
          securityContext:
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [SYS_ADMIN, SETUID, SETGID, CHOWN, DAC_OVERRIDE, FOWNER, KILL,
                    NET_ADMIN, NET_BIND_SERVICE, SYS_PTRACE, DAC_READ_SEARCH]
            seccompProfile: {type: Unconfined}
            appArmorProfile: {type: Unconfined}
          volumeMounts:
            - {name: state, mountPath: /var/lib/sealcell}
            - {name: uids, mountPath: /run/sealcell}
            - {name: config, mountPath: /etc/sealcell, readOnly: true}
            - {name: tls, mountPath: /run/secrets/tls, readOnly: true}
      volumes:
        - {name: state, hostPath: {path: /var/lib/sealcell, type: DirectoryOrCreate}}
        - {name: uids, hostPath: {path: /run/sealcell, type: DirectoryOrCreate}}
        - {name: tls, secret: {secretName: sealcell-tls, defaultMode: 256}}
        - {name: config, configMap: {name: sealcell-config}}
