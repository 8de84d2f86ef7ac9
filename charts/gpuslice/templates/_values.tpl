{{/* The values, with each null filled from the platform's preset, or else from the generic one. */}}
{{- define "gpuslice.values" -}}
{{- $values := deepCopy .Values }}
{{- $presets := .Files.Get "files/platforms.yaml" | fromYaml }}
{{- range $preset := list (get $presets .Values.platform) $presets.generic }}
  {{- include "gpuslice.fill" (list $values $preset) }}
  {{- range $part := list "agent" "dashboard" "webhook" }}
    {{- include "gpuslice.fill" (list (get $values $part) (get $preset $part | default dict)) }}
  {{- end }}
{{- end }}
{{- toYaml $values }}
{{- end }}

{{/* Sprig's merge would also replace false and "", which are choices. */}}
{{- define "gpuslice.fill" -}}
{{- $values := first . }}
{{- range $key, $value := last . }}
  {{- if kindIs "invalid" (index $values $key) }}{{ $_ := set $values $key $value }}{{ end }}
{{- end }}
{{- end }}

{{- define "gpuslice.image" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
{{- with .Values.image.pullPolicy }}
imagePullPolicy: {{ . }}
{{- end }}
{{- end }}

{{/*
The cluster's version as upstream tags it. Vendors add a suffix, as in v1.31.4-eks-2d5f260, and
Argo CD may leave out the patch.
*/}}
{{- define "gpuslice.kubeVersion" -}}
{{- $parts := regexFind "[0-9]+\\.[0-9]+(\\.[0-9]+)?" .Capabilities.KubeVersion.Version | splitList "." -}}
v{{ slice (append $parts "0") 0 3 | join "." }}
{{- end }}

{{- define "gpuslice.kubeSchedulerTag" -}}
{{ .Values.scheduler.kubeScheduler.image.tag | default (include "gpuslice.kubeVersion" .) }}
{{- end }}

{{- define "gpuslice.settings" -}}
{{- $values := include "gpuslice.values" . | fromYaml }}
{{- /* YAML reads a bare `on` or `off` as a boolean. */}}
{{- $preemption := toString .Values.preemption | replace "true" "on" | replace "false" "off" }}
{{- $own := dict
  "GPUSLICE_PLACEHOLDERS" (ternary "true" "" $values.scaler.placeholders)
  "GPUSLICE_PREEMPTION" $preemption
  "GPUSLICE_REDIS_URL" ($values.redis.external.url | default "redis://redis:6379/0")
  "GPUSLICE_REDIS_SENTINEL" (join " " $values.redis.external.sentinels)
  "GPUSLICE_RUNTIME_CLASS" $values.runtimeClass
  "GPUSLICE_TAKE_OVER" (join " " $values.takeOver)
  "GPUSLICE_TOLERATION" (join " " $values.gpuTolerations | default "none") }}
{{- include "gpuslice.variables" (list $own $values.settings) }}
{{- end }}

{{/* Empty without hard limits. YAML reads a bare `off` as false. */}}
{{- define "gpuslice.limited" -}}
{{ if has .Values.agent.limits (list "memory" "all") }}yes{{ end }}
{{- end }}

{{- define "gpuslice.agentSettings" -}}
{{- $agent := (include "gpuslice.values" . | fromYaml).agent }}
{{- $own := dict
  "GPUSLICE_CDI_KIND" $agent.cdiKind
  "GPUSLICE_HANDOVER" $agent.handover
  "GPUSLICE_OVERUSE" (ternary "evict" "warn" $agent.evict) }}
{{- if include "gpuslice.limited" . }}
{{- $_ := merge $own (dict "GPUSLICE_LIMITS" $agent.limits "GPUSLICE_LIMITS_DIR" $agent.limitsDir) }}
{{- end }}
{{- include "gpuslice.variables" (list $own $agent.settings) }}
{{- end }}

{{/* A ConfigMap's data, from our variables and the user's, which win. */}}
{{- define "gpuslice.variables" -}}
{{- $data := dict }}
{{- range $variables := . }}
  {{- range $name, $value := $variables }}
    {{- /* toString would write a large number with an exponent. */}}
    {{- $text := kindIs "string" $value | ternary $value (toJson $value) }}
    {{- if $text }}{{ $_ := set $data $name $text }}{{ end }}
  {{- end }}
{{- end }}
{{- toYaml $data }}
{{- end }}
