{{- if (.Values.dashboard).enabled }}
{{- $dashboard := .Values.dashboard }}
{{- $name := printf "%s-dashboard" .Release.Name }}
{{- $selector := dict "app.kubernetes.io/name" "queueworker-dashboard" "app.kubernetes.io/instance" .Release.Name }}
{{- $labels := merge (dict) $selector (include "queueworker.labels" . | fromYaml) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  replicas: {{ $dashboard.replicas }}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (dict) $selector (include "queueworker.labelsWith" (list . $dashboard.podLabels) | fromYaml) | toYaml | nindent 8 }}
      annotations: {{- toYaml $dashboard.podAnnotations | nindent 8 }}
    spec:
      # The dashboard talks only to the database, so it needs no token for the API server.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      containers:
        - name: dashboard
          image: {{ include "queueworker.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [queueworker, dashboard]
          args:
            # Every address, of IPv4 and IPv6.
            - --host=
            - --port=8321
            {{- range list "" (printf ".%s" .Release.Namespace) (printf ".%s.svc" .Release.Namespace) }}
            - --allowed-host={{ $name }}{{ . }}
            {{- end }}
            {{- range $dashboard.allowedHosts }}
            - --allowed-host={{ . }}
            {{- end }}
            {{- if $dashboard.readOnly }}
            - --read-only
            {{- end }}
          env:
            {{- range $variable, $value := dict "QUEUEWORKER_DSN" "database" "QUEUEWORKER_DASHBOARD_PASSWORD" "password" }}
            {{- $secret := (get $dashboard $value).secretKeyRef }}
            - name: {{ $variable }}
              valueFrom:
                secretKeyRef:
                  name: {{ required (printf "set dashboard.%s.secretKeyRef.name to a Secret in the release's namespace" $value) $secret.name | quote }}
                  key: {{ quote $secret.key }}
            {{- end }}
            {{- with $dashboard.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8321}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources: {{- toYaml $dashboard.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector: {{- toYaml $selector | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http}
{{- end }}
