# For sidecar.yaml: the guard ends TLS, behind a TCP load balancer.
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
  type: LoadBalancer
  # Keeps the sender's address, where the balancer passes packets through.
  externalTrafficPolicy: Local
  # A pod is unready while any of its containers is down. Without this, a restart of Hermes would
  # take the guard out of service just when its queue is needed.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: hermes
  ports:
    - { name: https, port: 443, targetPort: 8443 }
