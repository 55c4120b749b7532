# Two guards as one, on Redis, behind a TCP load balancer that speaks the PROXY protocol, in front
# of one Hermes. It stands alone: do not apply sidecar.yaml with it. docs/replicas.md has the steps.
apiVersion: v1
kind: ConfigMap
metadata:
  name: hermes-guard
data:
  guard.toml: |
    state_dir = "/var/lib/hermes-guard"

    [listen]
    tls = { cert = "tls.crt", key = "tls.key" }
    public_url = "https://hooks.example.com"
    proxy_protocol = true
    # The load balancer's own addresses, and no others.
    trusted_proxies = ["10.0.0.0/24"]

    [admin]
    address = "0.0.0.0:9644"

    [log]
    format = "json"

    [limits]
    # Longer than the load balancer takes to stop sending to a pod that is ending.
    drain_delay = "30s"

    [hermes]
    webhook_url = "http://hermes:8644"
    api_url = "http://hermes:8642"
    # The NetworkPolicy on Hermes lets only the guard in.
    allow_remote = true

    [store]
    engine = "redis"
    url = { env = "REDIS_URL" }

    [routes.github]
    scheme = "github"
    secret = { file = "github-secret" }
    delivery = "queued"
    # Together, within Hermes's own limit of 30 a minute for each route.
    rate = "20/min"
    burst = 10
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hermes-guard
spec:
  replicas: 2
  # Time for the load balancer to take a new pod in before an old one goes.
  minReadySeconds: 30
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels:
      app.kubernetes.io/name: hermes-guard
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hermes-guard
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # More than limits.drain_delay plus limits.drain_timeout.
      terminationGracePeriodSeconds: 100
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: hermes-guard
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: guard
          image: hermes-guard:0.2.0
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: { name: hermes-guard-redis, key: password }
            - name: REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@hermes-guard-redis:6379
          ports:
            - { name: public, containerPort: 8443 }
            - { name: guard-admin, containerPort: 9644 }
          livenessProbe:
            httpGet: { path: /healthz, port: guard-admin }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: guard-admin }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: config, mountPath: /etc/hermes-guard, readOnly: true }
            - { name: state, mountPath: /var/lib/hermes-guard }
      volumes:
        - name: config
          projected:
            defaultMode: 0440
            sources:
              - configMap: { name: hermes-guard }
              - secret: { name: hermes-guard }
              - secret: { name: hermes-guard-tls }
        # Only the lock and the control socket are here. All that must last is in Redis.
        - name: state
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hermes-guard
spec:
  minAvailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: hermes-guard
---
apiVersion: v1
kind: Service
metadata:
  name: hermes-guard
  annotations:
    # Each provider has its own annotations. These are for AWS's load balancer controller.
    service.beta.kubernetes.io/aws-load-balancer-type: external
    service.beta.kubernetes.io/aws-load-balancer-scheme: internet-facing
    # Straight to the pods, so that the guard sees the balancer's address and knows whom to believe.
    # Do not get that from instance targets with a local traffic policy: the nodes' health check port
    # does not speak the PROXY protocol, so every target would fail.
    service.beta.kubernetes.io/aws-load-balancer-nlb-target-type: ip
    service.beta.kubernetes.io/aws-load-balancer-proxy-protocol: "*"
spec:
  type: LoadBalancer
  selector:
    app.kubernetes.io/name: hermes-guard
  ports:
    - { name: https, port: 443, targetPort: public }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: hermes-guard-redis
spec:
  serviceName: hermes-guard-redis
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: hermes-guard-redis
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hermes-guard-redis
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: redis
          image: redis:7
          # Every write is on disk before it is answered, and none is evicted.
          args:
            - redis-server
            - --appendonly
            - "yes"
            - --appendfsync
            - always
            - --maxmemory
            - 2gb
            - --maxmemory-policy
            - noeviction
            - --requirepass
            - $(REDIS_PASSWORD)
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: { name: hermes-guard-redis, key: password }
          readinessProbe:
            tcpSocket: { port: 6379 }
            periodSeconds: 2
          resources:
            requests: { cpu: 100m, memory: 512Mi }
            # Twice maxmemory, for the copy that rewrites the append-only file.
            limits: { memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: data, mountPath: /data }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: hermes-guard-redis
spec:
  selector:
    app.kubernetes.io/name: hermes-guard-redis
  ports:
    - { name: redis, port: 6379 }
---
# Hermes has a pod to itself here, so it must listen on the pod's address: its webhook port does by
# default, and its API server does with API_SERVER_HOST.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: hermes
spec:
  serviceName: hermes
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: hermes
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hermes
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      containers:
        - name: hermes
          # Hermes 0.19.0. docs/hermes.md says what holds on later versions.
          image: nousresearch/hermes-agent:v2026.7.20
          args: [gateway, run]
          env:
            - { name: API_SERVER_HOST, value: 0.0.0.0 }
            # In milliseconds. The image's init would kill the gateway 3 s after asking it to stop.
            - { name: S6_KILL_GRACETIME, value: "20000" }
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 4Gi }
          volumeMounts:
            - { name: hermes-home, mountPath: /opt/data }
  volumeClaimTemplates:
    - metadata:
        name: hermes-home
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: hermes
spec:
  selector:
    app.kubernetes.io/name: hermes
  ports:
    - { name: webhook, port: 8644 }
    - { name: api, port: 8642 }
---
# Only the guard reaches Hermes and Redis. The cluster's network plugin must enforce policies.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: only-from-hermes-guard
spec:
  podSelector:
    matchExpressions:
      - { key: app.kubernetes.io/name, operator: In, values: [hermes, hermes-guard-redis] }
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: hermes-guard
      ports:
        - port: 8644
        - port: 8642
        - port: 6379
