{{- /*
After `helm upgrade --reuse-values` from an older chart, the values that were added since are missing. So the templates
read them as `(.Values.section).key`, which allows a missing section, and repeat defaults such as `replicas: 2`.
*/}}

{{- define "queueworker.name" -}}
{{ .Release.Name }}-operator
{{- end }}

{{- define "queueworker.serviceAccount" -}}
{{ (.Values.serviceAccount).name | default (include "queueworker.name" .) }}
{{- end }}

{{- define "queueworker.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}{{ with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}

{{- define "queueworker.replicas" -}}
{{ kindIs "invalid" .Values.replicas | ternary 2 .Values.replicas }}
{{- end }}

{{- define "queueworker.selector" -}}
app.kubernetes.io/name: queueworker-operator
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "queueworker.labels" -}}
{{ include "queueworker.labelsWith" (list . dict) }}
{{- end }}

{{- /* Takes a list: the root context, and the user's labels. Ours win, since selectors depend on them. */}}
{{- define "queueworker.labelsWith" -}}
{{- $root := first . }}
{{- $labels := include "queueworker.selector" $root | fromYaml }}
{{- $_ := set $labels "app.kubernetes.io/version" $root.Chart.AppVersion }}
{{- $_ := set $labels "app.kubernetes.io/managed-by" $root.Release.Service }}
{{- merge $labels (last . | default dict) ($root.Values.commonLabels | default dict) | toYaml }}
{{- end }}

{{- /* Who installed the CRD that is in the cluster. Empty if there is none, or if it is this release's. */}}
{{- define "queueworker.otherOwnerOfCrd" -}}
{{- with lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "queueworkers.queueworker.dev" }}
  {{- $release := dig "metadata" "annotations" "meta.helm.sh/release-name" "" . }}
  {{- $namespace := dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" . }}
  {{- if not $release -}}
    whoever installed it without Helm
  {{- else if or (ne $release $.Release.Name) (ne $namespace $.Release.Namespace) -}}
    the release {{ $release }} in the namespace {{ $namespace }}
  {{- end }}
{{- end }}
{{- end }}
