package images

import (
	"archive/tar"
	"fmt"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// The list of this file's chunks is longer than a block.
const sparseMiB = 1100

func TestASparseFileInALayerTakesNoSpace(t *testing.T) {
	reference := StartRegistry(t).Push(t, "sparse", MarkedImage(t, ""))
	started := time.Now()
	built := Shared.MustBuild(t, client.BuildRequest{Name: "sparse", Dockerfile: fmt.Sprintf(`FROM %s
RUN echo start > /f && busybox truncate -s %dM /f && echo end >> /f`, reference, sparseMiB)})
	t.Logf("the build took %s, and stores %d bytes", time.Since(started), built.StoredBytes)
	assert.Less(t, built.StoredBytes, int64(8<<20))

	b := Shared.NewBox(t, client.CreateRequest{Template: "sparse"})
	assert.Equal(t, fmt.Sprint(sparseMiB<<20+len("end\n")), b.Sh("stat -c %s /f"))
	for _, mib := range []int{0, 1, sparseMiB - 1, sparseMiB} {
		want := map[int]string{0: "start", sparseMiB: "end"}[mib]
		read := fmt.Sprintf(`busybox dd if=/f bs=1M skip=%d count=1 | busybox tr -d '\0'`, mib)
		assert.Equal(t, want, b.Sh(read), "at %d MiB", mib)
	}
}

func TestAFIFOInALayerWorks(t *testing.T) {
	fifo := func(name string) TarEntry {
		return TarEntry{Header: tar.Header{Name: name, Typeflag: tar.TypeFifo, Mode: 0o640}}
	}
	pulled := Image(t, v1.Config{}, append(Busybox(t), fifo("p/pulled"), fifo("p/removed"), fifo("p/replaced")))
	Shared.MustBuild(t, client.BuildRequest{
		Name:    "fifos",
		Context: Must(Shared.Upload(ctx, Tar(t, fifo("copied"))))(t).ID,
		Dockerfile: "FROM " + StartRegistry(t).Push(t, "fifos", pulled) + `
RUN cd /p && busybox mkfifo -m 622 made && chown 7:8 made && rm removed replaced && echo > replaced
COPY copied /p/
RUN busybox chmod 600 /p/copied`,
	})
	const want = `copied fifo 600 0:0
made fifo 622 7:8
pulled fifo 640 0:0
replaced regular file 644 0:0`
	b := Shared.NewBox(t, client.CreateRequest{Template: "fifos"})
	rebooted := Shared.NewBox(t, client.CreateRequest{Template: b.DiskSnapshot().ID})
	for _, b := range []Box{b, rebooted} {
		assert.Equal(t, want, b.Sh(`cd /p; stat -c '%n %F %a %u:%g' *`))
		const pass = `cd /p; for f in copied made pulled; do echo $f > $f & cat $f; done`
		assert.Equal(t, "copied\nmade\npulled", b.Sh(pass))
	}
}
