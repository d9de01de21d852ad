image:
  # Built from Dockerfile.operator.
  repository: localhost/queueworker-operator
  # Defaults to the chart's appVersion.
  tag: ""
  # sha256:... pins the image, whatever its tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One leads, and the others stand by.
replicas: 2
# How long a new replica must stay up before an upgrade stops an old one.
minReadySeconds: 10
podDisruptionBudget:
  # With more than one replica, a node drain evicts one at a time.
  enabled: true

# Labels for the release's pods, and for all its objects except the CRD.
commonLabels: {}

serviceAccount:
  create: true
  # Defaults to RELEASE-operator.
  name: ""
  annotations: {}

# Variables for the operator, as in a container's `env`.
extraEnv: []

# The namespaces whose pools the operator runs, and the only ones where it has any rights. Empty means all.
namespaces: []

# DEBUG, INFO, WARNING or ERROR.
logLevel: INFO

crd:
  # Install the CRD and upgrade it with the release. Uninstalling never removes it.
  install: true

userRoles:
  # ClusterRoles to view and to edit pools.
  create: true
  # Add them to the built-in view, edit and admin roles.
  aggregate: true

resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 256Mi}

podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}

podAnnotations:
  prometheus.io/scrape: "true"
  prometheus.io/port: "8080"
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# Empty prefers different nodes and zones. A constraint without a labelSelector gets the operator's.
topologySpreadConstraints: []

# Closes every port but those of the metrics and the dashboard.
networkPolicy:
  enabled: false
  # Who may connect, as in a rule's `from`. Empty means anyone.
  metricsFrom: []
  dashboardFrom: []
  # Egress rules, which must allow DNS, the API server and every pool's database. Empty means anywhere.
  egress: []

# podMonitors and prometheusRule need Prometheus Operator. Set the labels that your Prometheus selects them by.
podMonitors:
  enabled: false
  labels: {}
  interval: 30s

prometheusRule:
  enabled: false
  labels: {}
  # Changes to the alerts of files/alerts.yaml, by name. For example:
  #   QueueWorkerLongWait: {threshold: 60, for: 1m, labels: {severity: critical}}
  #   QueueWorkerOutOfMemory: {enabled: false}
  alerts: {}

# A ConfigMap for Grafana's dashboard sidecar.
grafanaDashboard:
  enabled: false
  # Defaults to the release's.
  namespace: ""
  labels: {grafana_dashboard: "1"}
  annotations: {}

# The web dashboard of one database, from the operator's image. Both Secrets are in the release's namespace.
dashboard:
  enabled: false
  database:
    secretKeyRef: {name: "", key: url}
  password:
    secretKeyRef: {name: "", key: password}
  readOnly: false
  # The names in your Ingress or Gateway. localhost and the Service's name always work.
  allowedHosts: []
  replicas: 1
  extraEnv: []
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 256Mi}
  podAnnotations: {}
  podLabels: {}
