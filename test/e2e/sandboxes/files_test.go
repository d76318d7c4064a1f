package sandboxes

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestFiles(t *testing.T) {
	b := NewBox(t)
	for _, name := range []string{"plain", "a b&c=d?e#f%41+g", "ünï/ç\nöde", "-rf", "~/tilde"} {
		b.Write(name, name)
		assert.Equal(t, name, b.Read(name))
	}
	file := b.Write("new/deep/empty", "")
	assert.Equal(t, []any{"/home/user/new/deep/empty", "user", "0644", int64(0)},
		[]any{file.Path, file.Owner, file.Mode, file.Size})
	assert.Empty(t, b.Read("new/deep/empty"))
	assert.Equal(t, "user", b.Sh("stat -c %U new/deep"))
	assert.Contains(t, b.Read("/proc/meminfo"), "MemTotal", "a file whose size reads as zero")

	Must(Shared.WriteFile(ctx, b.File("script"), strings.NewReader("#!/bin/sh\necho one"), "755"))(t)
	b.Sh("ln -s script link; mkfifo pipe")
	b.Write("link", "#!/bin/sh\necho two")
	assert.Equal(t, "two", b.Sh("test -L link && ./script"), "a write follows the link and keeps the mode")
	assert.Equal(t, "script", Must(Shared.Stat(ctx, b.File("link")))(t).Target)
	Refused(t, "invalid_request", ErrorOf(Shared.ReadFile(ctx, b.File("pipe"))))

	Must(Shared.Mkdir(ctx, b.File("new/other")))(t)
	Refused(t, "already_exists", ErrorOf(Shared.Mkdir(ctx, b.File("new/other"))))
	Must(Shared.Move(ctx, b.File("plain"), "new/other/moved"))(t)
	var listed []string
	for _, f := range Must(Shared.ReadDir(ctx, b.File("new"), 2))(t).Files {
		listed = append(listed, strings.TrimPrefix(f.Path, "/home/user/new/")+" "+f.Type)
	}
	assert.Equal(t, []string{"deep directory", "deep/empty file", "other directory", "other/moved file"}, listed)
	require.NoError(t, Shared.Remove(ctx, b.File("new")))
	Refused(t, "file_not_found", ErrorOf(Shared.Stat(ctx, b.File("new"))))
}

func TestInterruptedUploadKeepsTheOldFile(t *testing.T) {
	b := NewBox(t)
	b.Write("/tmp/kept/file", "old")
	part := strings.Repeat("x", 200_000)
	for _, framing := range []string{
		"Content-Length: 1000000\r\n\r\n" + part,
		fmt.Sprintf("Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n", len(part), part),
	} {
		conn := Must(net.Dial("tcp", strings.TrimPrefix(Shared.URL, "http://")))(t)
		Must(fmt.Fprintf(conn, "PUT /v1/sandboxes/%s/files?path=/tmp/kept/file HTTP/1.1\r\n"+
			"Host: x\r\nAuthorization: Bearer %s\r\n%s", b.ID, Shared.APIKey, framing))(t)
		Eventually(t, "the upload has begun", func() bool { return b.Sh("ls -A /tmp/kept") != "file" })
		require.NoError(t, conn.Close())
		Eventually(t, "the upload is cleared away", func() bool { return b.Sh("ls -A /tmp/kept") == "file" })
		assert.Equal(t, "old", Tail(b.Read("/tmp/kept/file"), 10))
	}
}

func TestLargeFilePassesIntactInBoundedMemory(t *testing.T) {
	b, size, growth := NewBox(t), int64(Scaled(400<<20, 16<<20)), peakGrowth(t)
	sent, received := sha256.New(), sha256.New()
	content := io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{1}), size), sent)
	assert.Equal(t, size, Must(Shared.WriteFile(ctx, b.File("/tmp/large"), content, ""))(t).Size)
	body := Must(Shared.ReadFile(ctx, b.File("/tmp/large")))(t)
	defer body.Close()
	assert.Equal(t, size, Must(io.Copy(received, body))(t))
	assert.Equal(t, sent.Sum(nil), received.Sum(nil))
	assert.Less(t, growth(), 50)

	cut := Must(Shared.ReadFile(ctx, b.File("/tmp/large")))(t)
	defer cut.Close()
	require.NoError(t, Shared.Delete(ctx, b.ID))
	assert.Error(t, ErrorOf(io.Copy(io.Discard, cut)), "a download that is cut short must not look complete")
}
