{{- define "hearth.labels" -}}
app.kubernetes.io/name: hearth
app.kubernetes.io/instance: {{ index . 0 }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{- define "hearth.container" -}}
image: {{ required "set image to a build of deploy/Dockerfile" .Values.image | quote }}
livenessProbe:
  httpGet: {path: /healthz, port: http}
  failureThreshold: 6
{{- end }}

{{- define "hearth.env" -}}
- name: HEARTH_DATABASE_URL
  valueFrom:
    secretKeyRef: {name: {{ index . 0 }}, key: database-url}
- {name: HEARTH_MASTER_KEY_FILE, value: /etc/hearth/master.key}
{{- range $name, $value := index . 1 }}
- {name: {{ $name }}, value: {{ $value | quote }}}
{{- end }}
{{- end }}

{{- define "hearth.keyVolume" -}}
- name: key
  secret:
    secretName: {{ .Values.secret }}
    items: [{key: master.key, path: master.key}]
{{- end }}
