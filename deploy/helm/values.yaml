# Required. Build it from deploy/Dockerfile and push it to your registry.
image: ""
# A Secret with the keys database-url, admin-key and master.key.
secret: hearth
# A Secret with the key password. If set, it replaces the password in database-url, and a change needs no restart.
databasePasswordSecret: ""
# If set, installing into any other namespace fails. Use it where a cloud role is bound to the namespace.
requiredNamespace: ""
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
  # A Secret with the key token, from `hearth host token`. If set, hosts join with it, and get neither
  # the database's URL nor the master key.
  joinSecret: ""
  # The default is RELEASE-host.
  serviceAccount: ""
  # An evicted host leaves its sandboxes without a network.
  priorityClassName: system-node-critical
  # The node's own DNS settings, which sandboxes use in place of the cluster's.
  resolvConfHostPath: /etc/resolv.conf
  # Drain a host while its node is cordoned. This needs objectStore, and a role that lists the cluster's nodes.
  followCordons: true
  # Best on btrfs or XFS, since a pod may get no loop device. It must not be mounted nodev or noexec.
  dataHostPath: /var/lib/hearth
  env: {}
  nodeSelector:
    hearth/host: "true"
  tolerations:
    - {key: hearth/host, operator: Exists}
  # For the daemon alone. Sandboxes have cgroups of their own, which Kubernetes does not count.
  resources:
    requests: {cpu: "1", memory: 1Gi}
