{{- $labels := include "hearth.labels" (list .Release.Name "host") }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}-host
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-host
spec:
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name }}-host
      # Sandboxes outlive the pod because their processes, cgroups, namespaces and files are all the node's.
      hostPID: true
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      nodeSelector: {{- toYaml .Values.host.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.host.tolerations | nindent 8 }}
      containers:
        - name: host
          {{- include "hearth.container" . | nindent 10 }}
          args:
            - host
            - --runtime={{ .Values.host.runtime }}
            - --cache-dir=/var/lib/hearth/cache
            - --listen=$(NODE_IP):7072
            - --peer-listen=$(NODE_IP):7071
            - --object-store={{ .Values.objectStore }}
            {{- if .Values.volumesHostPath }}
            - --volume-dir=/volumes
            {{- end }}
          ports: [{name: http, containerPort: 7072}, {name: peer, containerPort: 7071}]
          readinessProbe:
            httpGet: {path: /readyz, port: http}
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
            {{- include "hearth.env" (list .Values.secret .Values.host.env) | nindent 12 }}
          resources: {{- toYaml .Values.host.resources | nindent 12 }}
          securityContext: {privileged: true}
          volumeMounts:
            - {name: data, mountPath: /var/lib/hearth, mountPropagation: Bidirectional}
            - {name: run, mountPath: /run, mountPropagation: Bidirectional}
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            - {name: key, mountPath: /etc/hearth, readOnly: true}
            {{- if .Values.volumesHostPath }}
            - {name: volumes, mountPath: /volumes}
            {{- end }}
      volumes:
        - {name: data, hostPath: {path: {{ .Values.host.dataHostPath }}, type: DirectoryOrCreate}}
        - {name: run, hostPath: {path: /run/hearth, type: DirectoryOrCreate}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        {{- if .Values.volumesHostPath }}
        - {name: volumes, hostPath: {path: {{ .Values.volumesHostPath }}, type: Directory}}
        {{- end }}
        {{- include "hearth.keyVolume" . | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-host
  labels: {{- $labels | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- $labels | nindent 4 }}
  ports: [{name: http, port: 7072}]
