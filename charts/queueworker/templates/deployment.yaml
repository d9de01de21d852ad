apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "queueworker.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "queueworker.labels" . | nindent 4 }}
spec:
  replicas: {{ include "queueworker.replicas" . }}
  # An old replica is stopped only once a new one has read the Lease and has stayed up.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 100%}
  {{- /* Leave out a zero: the API server drops it, and a GitOps tool would report that as drift. */}}
  {{- with kindIs "invalid" .Values.minReadySeconds | ternary 10 .Values.minReadySeconds }}
  minReadySeconds: {{ . }}
  {{- end }}
  selector:
    matchLabels: {{- include "queueworker.selector" . | nindent 6 }}
  template:
    metadata:
      {{- $labels := merge (dict "queueworker.dev/lease" (include "queueworker.name" .)) (.Values.podLabels | default dict) }}
      labels: {{- include "queueworker.labelsWith" (list . $labels) | nindent 8 }}
      annotations: {{- toYaml .Values.podAnnotations | nindent 8 }}
    spec:
      serviceAccountName: {{ include "queueworker.serviceAccount" . | quote }}
      # The operator needs its token, even if the service account turns mounting off.
      automountServiceAccountToken: true
      enableServiceLinks: false
      priorityClassName: {{ quote .Values.priorityClassName }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      affinity: {{- toYaml .Values.affinity | nindent 8 }}
      topologySpreadConstraints:
        {{- $spread := list }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        {{- $spread = append $spread (dict "topologyKey" . "maxSkew" 1 "whenUnsatisfiable" "ScheduleAnyway") }}
        {{- end }}
        {{- $ours := dict "matchLabels" (include "queueworker.selector" . | fromYaml) }}
        {{- range .Values.topologySpreadConstraints | default $spread }}
        - {{ hasKey . "labelSelector" | ternary dict (dict "labelSelector" $ours "matchLabelKeys" (list "pod-template-hash")) | merge (deepCopy .) | toJson }}
        {{- end }}
      containers:
        - name: operator
          image: {{ include "queueworker.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --log-level={{ .Values.logLevel }}
            - --lease={{ .Release.Namespace }}/{{ include "queueworker.name" . }}
            # Wait until the pods of an older chart, which take no Lease, have stopped. Two operators would undo each other's changes.
            - --predecessors=app.kubernetes.io/name=queueworker-operator,app.kubernetes.io/instance={{ .Release.Name }},!queueworker.dev/lease
            {{- range .Values.namespaces }}
            - --namespace={{ . }}
            {{- end }}
          env:
            # The replica's name in the Lease. Without it kopf looks up the user's name, and fails for a UID that has none.
            - name: POD_ID
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
