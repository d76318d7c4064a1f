//go:build clients

package clients

import (
	"bytes"
	"fmt"
	"image"
	"image/png"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestClientsMCPEditsForksAndShowsImages(t *testing.T) {
	c := connectMCP(t, overHTTP(Shared.APIKey, ""))
	own := Shared.Own(t, Must(Shared.Get(ctx, c.ownSandbox()))(t))
	edit := func(old, text string, all bool) string {
		return c.use("edit_file", arguments{"path": "link", "old_text": old, "new_text": text, "all": all})
	}
	own.Sh(`printf '\357\273\277a0\r\na1\r\na2\r\na3\r\n\351\r\n' > script; chmod 750 script; ln -s script link`)
	Concurrently(4, func(i int) {
		assert.Contains(t, edit(fmt.Sprint("a", i), fmt.Sprint("b", i), false), "Replaced 1")
	})
	assert.Contains(t, edit("b", "c", false), "error invalid_request: the file has old_text 4 times")
	assert.Contains(t, edit("b", "c", true), "Replaced 4")
	assert.Contains(t, edit("b", "c", true), "does not have old_text")
	assert.Contains(t, edit("", "c", true), "old_text is empty")
	assert.Contains(t, edit("c1\nc2", "x\ny\nz", false), "Replaced 1")
	assert.Equal(t, "\ufeffc0\r\nx\r\ny\r\nz\r\nc3\r\n\xe9\r\n", own.Read("script"))
	assert.Equal(t, "750 user\nscript", own.Sh("stat -c '%a %U' script; readlink link"))

	var picture bytes.Buffer
	require.NoError(t, png.Encode(&picture, image.NewGray(image.Rect(0, 0, 9, 9))))
	own.Write("chart", picture.String())
	shown := Must(c.CallTool(ctx, &mcp.CallToolParams{Name: "read_file", Arguments: arguments{"path": "chart"}}))(t)
	assert.Equal(t, &mcp.ImageContent{MIMEType: "image/png", Data: picture.Bytes()}, shown.Content[0])
	own.Sh("truncate -s 4M chart")
	assert.Contains(t, c.use("read_file", arguments{"path": "chart"}), "takes at most 3932160")

	copies := anID.FindAllString(c.use("fork", arguments{"count": 2}), -1)
	require.Len(t, copies, 2)
	for _, id := range copies {
		Shared.Own(t, Must(Shared.Get(ctx, id))(t))
		assert.Contains(t, c.use("run_command", arguments{"command": "hostname; ls", "sandbox": id}), id+"\nchart\n")
	}
	assert.Contains(t, c.use("screenshot", arguments{}), "error conflict: ")
}
