package layers

import (
	"encoding/hex"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/lib/erofs"
)

func TestHolesTakeNoSpaceAndReadAsZeros(t *testing.T) {
	s, random := newStore(t), rand.New(rand.NewPCG(1, 3))
	hole := strings.Repeat("\x00", erofs.ChunkSize)
	entries := []entry{file("all", strings.Repeat(hole, 16)), file("ends", hole+"x"), file("short", hole[1:])}
	const written = 6
	for i := range written {
		content := make([]byte, 4*erofs.ChunkSize+random.IntN(erofs.ChunkSize))
		content[random.IntN(len(content))] = 'x'
		entries = append(entries, file(strconv.Itoa(i), string(content)))
	}
	stack := pulled(t, s, entries)
	assert.Less(t, s.Size(stack), int64((2*written+2)*erofs.ChunkSize))
	out, err := exec.Command("fsck.erofs", "--extract", s.Artifacts.LargeFile(stack[0])).CombinedOutput()
	require.NoError(t, err, string(out))
	for how, found := range map[string]tree{"by the host": viewed(t, s, stack), "by Linux": mounted(t, s, stack)} {
		for _, e := range entries {
			same := strings.HasSuffix(found["/"+e.Name], " "+e.content)
			assert.True(t, same, "%s, read %s", e.Name, how)
		}
	}
}

func TestALayerWithoutHolesKeepsItsReleasedBytes(t *testing.T) {
	large := strings.Repeat("\x00\x00x", erofs.ChunkSize)
	s := newStore(t)
	stack := pulled(t, s, []entry{dir("d", 0o755), file("d/large", large), file("zeros", "\x00\x00")})
	image, err := os.Open(s.Artifacts.LargeFile(stack[0]))
	require.NoError(t, err)
	defer image.Close()
	sum, err := erofs.Sum(image)
	require.NoError(t, err)
	assert.Equal(t, "ce845e2d78392c5bcd2c0ea4b258d744d03329314a1cd2fa47a178401f93f308", hex.EncodeToString(sum))
}
