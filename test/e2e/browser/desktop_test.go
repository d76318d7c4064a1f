//go:build browser

package browser

import (
	"bytes"
	"encoding/json"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

const formPage = `<body style="margin: 0; height: 9999px; background: #f00">
<textarea id=text style="position: fixed; top: 0; width: 50vw; height: 100vh"></textarea><script>
	let log = []
	for (const type of ["mousedown", "mouseup", "dblclick"]) {
		addEventListener(type, (e) => log.push([type, e.button, e.screenX, e.screenY].join(" ")))
	}
</script>`

func act(b Box, actions string) error {
	var list []client.ScreenAction
	require.NoError(b.T, json.Unmarshal([]byte(actions), &list))
	return Shared.UseScreen(ctx, b.ID, list...)
}

func look(b Box) image.Image {
	return Must(png.Decode(bytes.NewReader(Must(Shared.Screenshot(ctx, b.ID))(b.T))))(b.T)
}

func awaitValue(t *testing.T, page *Page, expression, want string) {
	t.Helper()
	var got string
	defer func() { assert.Equal(t, want, got) }()
	Eventually(t, "the page has followed", func() bool {
		got = page.Eval(expression)
		return got == want
	})
}

func TestADesktopIsSeenAndUsed(t *testing.T) {
	b := visiting(t, "desktop", formPage)
	page := b.Page()
	page.Open("https://" + site)
	Eventually(t, "the page is on the screen", func() bool {
		return color.RGBAModel.Convert(look(b).At(1000, 500)) == color.RGBA{R: 255, A: 255}
	})
	assert.Equal(t, image.Pt(1280, 800), look(b).Bounds().Max)

	b.Sh("pkill -STOP openbox")
	b.Background("sleep 1; pkill -CONT openbox") // as on a busy machine
	require.NoError(t, act(b, `[{"type": "click", "x": 900, "y": 400},
		{"type": "drag", "x": 800, "y": 500, "to_x": 1000, "to_y": 600},
		{"type": "scroll", "dy": 3}]`))
	awaitValue(t, page, "log", "mousedown 0 900 400,mouseup 0 900 400,mousedown 0 800 500,mouseup 0 1000 600")
	require.NoError(t, act(b, `[{"type": "click", "x": 700, "y": 300, "count": 2}]`))
	awaitValue(t, page, "log.at(-1)", "dblclick 0 700 300")
	awaitValue(t, page, "scrollY > 0", "true")

	// More characters than there are keys to lend.
	text := "Hello, <World> \"$(x)\" ~|\\\nÉtÉ Straße Привет 😀 "
	for r := range rune(Scaled(120, 40)) {
		text += string('一' + r)
	}
	Shared.RunCLI(t, "screen", "click", b.ID, "100", "400")
	Shared.RunCLI(t, "screen", "type", b.ID, text)
	awaitValue(t, page, "text.value", text)
	Shared.RunCLI(t, "screen", "key", b.ID, "CTRL+A", "Backspace", "A", "shift+b", "+", "ArrowLeft", "Enter", "space")
	awaitValue(t, page, "text.value", "AB\n +")

	for actions, cause := range map[string]string{
		`{"type": "key", "key": "ctrl+nope"}`:    `actions[1]: there is no key 'nope'`,
		`{"type": "click", "x": 1280, "y": 0}`:   "actions[1]: x is 1280, and the screen is 1280 by 800",
		`{"type": "click", "x": 1}`:              "actions[1]: give both of x and y",
		`{"type": "type", "text": "\u001b"}`:     "cannot be typed",
		`{"type": "move", "x": 1, "text": "no"}`: "actions[1]: move takes no text",
		`{"type": "tap"}`:                        "must be one of click, down",
		`{"type": "wait", "seconds": 31}`:        "seconds",
	} {
		err := act(b, `[{"type": "type", "text": "never"}, `+actions+`]`)
		assert.Contains(t, Refused(t, "invalid_request", err), cause)
	}
	require.NoError(t, act(b, `[{"type": "key", "key": "x", "count": 3}]`))
	awaitValue(t, page, "text.value", "AB\n xxx+")

	audit := fmt.Sprint(Must(Shared.Audit(ctx, client.AuditOptions{Target: b.ID}))(t))
	assert.Contains(t, audit, "screen.use")
	assert.NotContains(t, audit, "Hello")
	assertOnlyVisited(b)
}

func TestATemplateOnDesktopHasItsBrowserAfterAReboot(t *testing.T) {
	Slow(t)
	Shared.MustBuild(t, client.BuildRequest{
		Name: "small-screen", Dockerfile: "FROM desktop\nENV SCREEN_SIZE=800x600", Size: client.Size{MemoryMiB: 1024},
	})
	b := Shared.NewBox(t, client.CreateRequest{Template: "small-screen"})
	rebooted := Shared.NewBox(t, client.CreateRequest{Template: b.DiskSnapshot().ID})
	assert.Equal(t, image.Pt(800, 600), look(rebooted).Bounds().Max)
	assert.Equal(t, "800", rebooted.Page().Eval("screen.width"))
}

func TestAModelUsesADesktopThroughMCP(t *testing.T) {
	Slow(t)
	transport := &mcp.CommandTransport{Command: Shared.CLI("mcp", "--template=desktop"), TerminateDuration: Patience}
	session := Must(mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(ctx, transport, nil))(t)
	defer session.Close()
	use := func(tool, arguments string) mcp.Content {
		result := Must(session.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: json.RawMessage(arguments)}))(t)
		require.False(t, result.IsError, "%+v", result.Content[0])
		return result.Content[0]
	}
	run := func(command string) string {
		return use("run_command", fmt.Sprintf(`{"command": %q}`, command)).(*mcp.TextContent).Text
	}
	before := use("screenshot", `{}`).(*mcp.ImageContent)
	run("xterm >/dev/null 2>&1 & until xdotool getactivewindow getwindowpid | grep -qx $!; do sleep 0.1; done")
	typing := `{"actions": [{"type": "type", "text": "echo typed é > ~/said\n"}]}`
	after := use("use_screen", typing).(*mcp.ImageContent)
	assert.Equal(t, "image/png", after.MIMEType)
	assert.NotEqual(t, before.Data, after.Data)
	Eventually(t, "the terminal has run it", func() bool { return strings.HasPrefix(run("cat said"), "typed é\n") })
}
