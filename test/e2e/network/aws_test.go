package network

import (
	"bytes"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"testing"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

const boto3Script = `
import boto3, gzip, io, os
s3 = boto3.client("s3")
def read(key): return s3.get_object(Bucket="acme", Key=key)["Body"].read()

key = "day=1/a b+é(1).txt"
s3.put_object(Bucket="acme", Key=key, Body=b"small", Metadata={"source-host": "two  spaces"})
assert read(key) == b"small"
assert s3.head_object(Bucket="acme", Key=key)["Metadata"] == {"source-host": "two  spaces"}
assert [o["Key"] for o in s3.list_objects_v2(Bucket="acme", Prefix="day=1/a b")["Contents"]] == [key]

packed = gzip.compress(b"text")
s3.put_object(Bucket="acme", Key="packed", Body=packed, ContentEncoding="gzip")
assert read("packed") == packed

large = os.urandom(9 << 20)
s3.upload_fileobj(io.BytesIO(large), "acme", "large")
assert read("large") == large

print(boto3.client("dynamodb").list_tables()["TableNames"])`

func TestAWSClientsWorkWithPlaceholderKeys(t *testing.T) {
	if Emulated {
		t.Skip("NOT RUN: the emulated host has no copy of AWS's clients")
	}
	backend := s3mem.New()
	require.NoError(t, backend.CreateBucket("acme"))
	mux := http.NewServeMux()
	mux.Handle("/acme", withSignature("s3", gofakes3.New(backend).Server()))
	mux.Handle("/acme/", withSignature("s3", gofakes3.New(backend).Server()))
	mux.Handle("/", withSignature("dynamodb", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"TableNames":["jobs"]}`)
	})))
	origin := StartOrigin(t, CDNIP, OriginCA, mux.ServeHTTP)
	b := Shared.NewBox(t, client.CreateRequest{
		Size: client.Size{MemoryMiB: 512},
		Env: map[string]string{
			"AWS_ACCESS_KEY_ID": "placeholder", "AWS_SECRET_ACCESS_KEY": "placeholder", "AWS_DEFAULT_REGION": awsRegion,
			"AWS_ENDPOINT_URL": "https://aws.cdn.test", "AWS_EC2_METADATA_DISABLED": "true", "PYTHONPATH": "/tmp/aws",
		},
		Network: &client.Network{
			Allow:       []string{"aws.cdn.test"},
			Credentials: []client.Credential{awsRule(t, "aws.cdn.test", "s3"), awsRule(t, "aws.cdn.test", "dynamodb")},
		},
	})
	clients := Must(exec.Command("tar", "-cC", Fixture("../aws-clients-1"), ".").Output())(t)
	require.NoError(t, Shared.WriteArchive(ctx, b.File("/tmp/aws"), bytes.NewReader(clients), client.FolderOptions{}))

	b.Write("/tmp/script.py", boto3Script)
	assert.Equal(t, "['jobs']", b.Sh("python /tmp/script.py"))
	b.Sh(`head -c 9M /dev/urandom > sent && python -m awscli s3 cp - s3://acme/piped < sent &&
		python -m awscli s3 cp s3://acme/piped back && cmp sent back`)
	assert.True(t, slices.ContainsFunc(origin.Drain(), func(r *http.Request) bool {
		return r.URL.Query().Get("partNumber") == "2" &&
			r.Header.Get("X-Amz-Content-Sha256") == "STREAMING-UNSIGNED-PAYLOAD-TRAILER"
	}), "an upload was streamed, in parts")
}
