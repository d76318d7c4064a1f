# Required. Build it from deploy/Dockerfile and push it to your registry.
image: ""
# A Secret with the keys database-url, admin-key and master.key.
secret: hearth
# http(s)://ENDPOINT/BUCKET[/PREFIX]. Without it, sandboxes cannot move between hosts.
objectStore: ""
# A file system that is mounted here on every host. Without it, use volumes only with one host.
volumesHostPath: ""
serviceMonitor: false

api:
  replicas: 2
  # Any flag, as its variable: HEARTH_DOMAIN, HEARTH_POOL_MIN and so on.
  env: {}
  serviceType: ClusterIP
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 2Gi}

host:
  runtime: firecracker
  # Best on btrfs or XFS. It must not be mounted nodev or noexec.
  dataHostPath: /var/lib/hearth
  env: {}
  nodeSelector:
    hearth/host: "true"
  tolerations:
    - {key: hearth/host, operator: Exists}
  # For the daemon alone. Sandboxes have cgroups of their own, which Kubernetes does not count.
  resources:
    requests: {cpu: "1", memory: 1Gi}
