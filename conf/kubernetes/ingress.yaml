# For sidecar.yaml: an ingress controller ends TLS, and tells the guard the sender's address.
# The controller must pass paths and bodies unchanged, and allow bodies as large as max_body.
apiVersion: v1
kind: ConfigMap
metadata:
  name: hermes-guard
data:
  guard.toml: |
    state_dir = "/var/lib/hermes-guard"

    [listen]
    tls = "off"
    # The cluster's pod network. The NetworkPolicy below narrows that to the controller.
    trusted_proxies = ["10.244.0.0/16"]
    public_url = "https://hooks.example.com"

    [admin]
    address = "0.0.0.0:9644"

    [log]
    format = "json"

    [routes.github]
    scheme = "github"
    secret = { file = "github-secret" }
    delivery = "queued"
    # Together, within Hermes's own limit of 30 a minute for each route.
    rate = "20/min"
    burst = 10
---
apiVersion: v1
kind: Service
metadata:
  name: hermes-guard
spec:
  # A pod is unready while any of its containers is down. Without this, a restart of Hermes would
  # take the guard out of service just when its queue is needed.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: hermes
  ports:
    - { name: http, port: 80, targetPort: 8443 }
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: hermes-guard
spec:
  tls:
    - hosts: [hooks.example.com]
      secretName: hermes-guard-ingress-tls
  rules:
    - host: hooks.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: hermes-guard
                port: { name: http }
---
# Any other pod could otherwise claim any address in X-Forwarded-For.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: hermes-guard
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: hermes
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: ingress
      ports:
        - port: 8443
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - port: 9644
