package harness

import (
	"net/http"
	"net/http/cgi"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// GitServer speaks git's smart protocol. It has acme/app.git and acme/other.git, each with a README on main.
type GitServer struct {
	http.Handler
	root string
}

func NewGitServer(t *testing.T) GitServer {
	root := t.TempDir()
	setUp := exec.Command("sh", "-ec", `git init -qb main seed; cd seed; echo hello > README; git add README
		git -c user.name=t -c user.email=t@example.com commit -qm first
		for name in app other; do git clone -q --bare . ../acme/$name.git; done`)
	setUp.Dir = root
	out, err := setUp.CombinedOutput()
	require.NoError(t, err, string(out))
	return GitServer{root: root, Handler: &cgi.Handler{
		Path: Must(exec.LookPath("git"))(t),
		Args: []string{"http-backend"},
		Env:  []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=tester"},
	}}
}

// Branches lists those of acme/app.git.
func (s GitServer) Branches(t *testing.T) []string {
	list := exec.Command("git", "-C", s.root+"/acme/app.git", "branch", "--format=%(refname:short)")
	return strings.Fields(string(Must(list.Output())(t)))
}

// WithPassword challenges a request unless it has that Basic password.
func WithPassword(password string, next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if _, given, _ := r.BasicAuth(); given != password {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	}
}
