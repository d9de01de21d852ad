{{- /* files/alerts.yaml is plain YAML, so that it can also be loaded without Prometheus Operator. */}}
{{- if .Values.prometheusRule.enabled }}
{{- $group := first (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- $rules := list }}
{{- range $rule := $group.rules }}
  {{- $changes := dig "alerts" $rule.alert dict $.Values.prometheusRule }}
  {{- /* This alert fires when there is no series, so no label can supply its namespace. */}}
  {{- if eq $rule.alert "QueueWorkerOperatorDown" }}
    {{- $_ := set $rule.labels "namespace" $.Release.Namespace }}
  {{- end }}
  {{- if hasKey $changes "threshold" }}
    {{- $_ := set $rule "expr" (regexReplaceAll `> [0-9.]+\s*$` $rule.expr (print "> " $changes.threshold)) }}
  {{- end }}
  {{- if dig "enabled" true $changes }}
    {{- $rules = append $rules (mergeOverwrite $rule (omit $changes "enabled" "threshold")) }}
  {{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}-alerts
  namespace: {{ .Release.Namespace }}
  labels: {{- include "queueworker.labelsWith" (list . .Values.prometheusRule.labels) | nindent 4 }}
spec:
  groups:
    - name: {{ $group.name }}
      rules: {{- toYaml $rules | nindent 8 }}
{{- end }}
