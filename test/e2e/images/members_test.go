package images

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestAMemberReachesNothingThatAnothersProjectHasBuilt(t *testing.T) {
	f := newComposeFolder(t, map[string]string{
		"compose.yaml": "services: {main: {build: {context: app, args: [BOX]}, volumes: [./app:/app]}}",
		"app/Dockerfile": "ARG BOX\nFROM ${BOX}\nCOPY name /\n" +
			"RUN --mount=type=cache,target=/cache cat /name >> /cache/names && cp /cache/names /names\n",
	})
	tenant := ident.New()
	up := func(n *Node, name string) Box {
		f.node = n
		f.write("app/name", name)
		services, _ := f.up()
		assert.Equal(t, name, services["main"].Sh("cat /names"), "the cache mount is its own")
		return services["main"]
	}
	user := Shared.As(t, tenant, "user")
	member, colleague := Shared.As(t, tenant, "member"), Shared.As(t, tenant, "member")
	up(user, "user")
	own := up(member, "member")
	assert.Len(t, Must(member.Images(ctx, ""))(t).Images, 2)
	assert.Equal(t, "member", member.FromImage(t, own.Image).Sh("cat /name"))

	assert.Empty(t, Must(colleague.Images(ctx, ""))(t).Images)
	assert.Empty(t, Must(colleague.Builds(ctx, "", ""))(t).Builds)
	assert.Zero(t, Must(colleague.Overview(ctx))(t).Creates.Started)
	images := Must(user.Images(ctx, ""))(t).Images
	require.Len(t, images, 4)
	for _, image := range images {
		Refused(t, "not_found", ErrorOf(colleague.Build(ctx, image.Build)))
		Refused(t, "image_pull_failed", ErrorOf(colleague.Create(ctx, client.CreateRequest{Image: image.Image})))
		Refused(t, "template_not_found", ErrorOf(colleague.Create(ctx, client.CreateRequest{Template: image.Build})))
	}
	up(colleague, "colleague")
}

func TestAnothersSnapshotHidesNoImage(t *testing.T) {
	const name = "python:3" // the suite has no way to its registry
	f := newComposeFolder(t, map[string]string{"compose.yaml": "services: {main: {image: '" + name + "'}}"})
	user := f.node
	member := Shared.As(t, Must(user.Identity(ctx))(t).Tenant, "member")
	Must(member.CreateSnapshot(ctx, member.FromImage(t, f.box).ID, client.SnapshotRequest{Name: name}))(t)
	for n, want := range map[*Node]string{member: "is a snapshot", user: "cannot get the image"} {
		f.node = n
		_, said, _ := f.tryUp()
		assert.Contains(t, said, want)
	}
}
