//go:build fleet

package fleet

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestFleetDeploymentsAreValid(t *testing.T) {
	dir := t.TempDir()
	shell(t, "openssl genrsa -out "+dir+"/key 2048; echo 'token,admin,1,system:masters' > "+dir+"/tokens")
	daemon(t, "etcd", "--data-dir", dir+"/etcd", "--unsafe-no-fsync")
	daemon(t, "kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--cert-dir", dir,
		"--bind-address=127.0.0.1", "--advertise-address="+PrivateIP, "--token-auth-file", dir+"/tokens",
		"--service-account-key-file", dir+"/key", "--service-account-signing-key-file", dir+"/key",
		"--service-account-issuer=test", "--service-cluster-ip-range=10.96.0.0/24", "--allow-privileged")
	kubectl := "kubectl --kubeconfig /dev/null --cache-dir " + dir +
		" --server https://127.0.0.1:6443 --insecure-skip-tls-verify --token token "
	Eventually(t, "the API server is ready", func() bool {
		return shell(t, kubectl+"get --raw /readyz 2>/dev/null || true") == "ok"
	})
	// The real definition is the Prometheus operator's, so a ServiceMonitor's own fields are not checked here.
	shell(t, kubectl+`create -f - <<<'{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
		"metadata": {"name": "servicemonitors.monitoring.coreos.com"},
		"spec": {"group": "monitoring.coreos.com", "scope": "Namespaced",
			"names": {"plural": "servicemonitors", "kind": "ServiceMonitor"},
			"versions": [{"name": "v1", "served": true, "storage": true,
				"schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}'
		`+kubectl+"wait --for condition=established crd --all")
	const values = "image=hearth:dev,serviceMonitor=true,objectStore=http://s3/b,volumesHostPath=/mnt/v"
	applied := shell(t, "helm lint deploy/helm --set image=hearth:dev; "+
		"helm template hearth deploy/helm --set "+values+" | "+
		kubectl+"apply --validate=strict -f -; "+kubectl+"apply --validate=strict -f deploy/kind/postgres.yaml")
	for _, kind := range []string{
		"deployment.apps/hearth-api", "daemonset.apps/hearth-host", "poddisruptionbudget", "servicemonitor",
	} {
		assert.Contains(t, applied, kind)
	}

	assert.Contains(t, shell(t, "promtool check rules deploy/monitoring/alerts.yaml"), "SUCCESS")
	shell(t, "CHECKPOINT_DISABLE=1 terraform fmt -check -diff deploy/eks")
	metrics := shell(t, `python3 -m json.tool deploy/monitoring/dashboard.json | cat - deploy/monitoring/alerts.yaml |
		grep -oE 'hearth_[a-z_]+' | sed 's/_bucket$//' | sort -u`)
	for name := range strings.FieldsSeq(metrics) {
		assert.NotEmpty(t, shell(t, `grep -rl --include=*.go '"`+name+`"' .`), "no metric is called %s", name)
	}
}
