# Hermes and the guard in one pod, so that Hermes listens on loopback only. Kubernetes 1.29 or later.
# Apply it with load-balancer.yaml or ingress.yaml, which hold the Service and the guard's
# configuration. docs/deployment.md has the steps.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: hermes
spec:
  serviceName: hermes-guard
  # Hermes's home and the guard's SQLite store each take one process. For more, see replicas.yaml.
  replicas: 1
  # Replacing the pod stops the guard too, so it happens only when asked for.
  updateStrategy:
    type: OnDelete
  selector:
    matchLabels:
      app.kubernetes.io/name: hermes
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hermes
      annotations:
        kubectl.kubernetes.io/default-container: guard
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      securityContext:
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        # With this restartPolicy it is a sidecar: it starts before Hermes and stops after it.
        - name: guard
          restartPolicy: Always
          image: hermes-guard:0.2.0
          ports:
            - { name: public, containerPort: 8443 }
            - { name: guard-admin, containerPort: 9644 }
          # None depends on Hermes. The public /health does, so it must not be probed.
          startupProbe:
            httpGet: { path: /healthz, port: 9644 }
            # Half an hour, in which a new version can migrate a large store.
            periodSeconds: 2
            failureThreshold: 900
          livenessProbe:
            httpGet: { path: /healthz, port: 9644 }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: 9644 }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            # Without subPath, so that a change reaches the guard, which reloads by itself.
            - { name: guard-config, mountPath: /etc/hermes-guard, readOnly: true }
            - { name: guard-state, mountPath: /var/lib/hermes-guard }
      containers:
        # In its config.yaml, set platforms.webhook.extra.host to 127.0.0.1. The image starts as
        # root, drops to its own user, and restarts the gateway when that dies.
        - name: hermes
          # Hermes 0.19.0. docs/hermes.md says what holds on later versions.
          image: nousresearch/hermes-agent:v2026.7.20
          args: [gateway, run]
          env:
            # In milliseconds. The image's init would kill the gateway 3 s after asking it to stop.
            - { name: S6_KILL_GRACETIME, value: "20000" }
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 4Gi }
          volumeMounts:
            - { name: hermes-home, mountPath: /opt/data }
      volumes:
        - name: guard-config
          projected:
            defaultMode: 0440
            sources:
              - configMap: { name: hermes-guard }
              - secret: { name: hermes-guard }
              - secret: { name: hermes-guard-tls, optional: true }
  volumeClaimTemplates:
    - metadata:
        name: guard-state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 5Gi }
    - metadata:
        name: hermes-home
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
