package agent

import (
	_ "embed"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/hearth-sandbox/hearth/internal/guest/wire"
)

// A shell's startup files may overwrite any variable, and most reset PATH. This file makes the owner's values win.

const (
	// loginFile is in /dev, so that it takes no disk and reaches no layer.
	loginFile = "/dev/.hearth-login"
	// pathHookFile serves the login shells that a command starts itself, which the agent never sees.
	pathHookFile = "/etc/profile.d/00-hearth-path.sh"
	pathHook     = `case :$PATH: in *:"${HEARTH_PATH:-$PATH}":*) ;; *) PATH=$HEARTH_PATH ;; esac` + "\n"
	// bestShell is what `hearth shell` gives to /bin/sh, since a client cannot know which shells an image has.
	bestShell = `[ -x /bin/bash ] && exec /bin/bash -l; exec /bin/sh -l`
	// maxString is Linux's limit for one argument or variable.
	maxString = 128<<10 - 1
)

//go:embed login.sh
var loginScript []byte

var (
	loginFileMu sync.Mutex
	shellName   = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	// shellsOwn are variables that describe the shell's state, so it must have the last word on them.
	shellsOwn = []string{"_", "PWD", "OLDPWD", "SHLVL", "IFS", "OPTIND", "RANDOM", "LINENO", "SECONDS"}
)

// addPathHook does nothing to an image whose profile leaves PATH alone, or reads no such hooks.
func addPathHook() {
	if strings.Contains(readOrEmpty("/etc/profile"), "PATH=") {
		_ = writeFile(pathHookFile, []byte(pathHook+trustHook()), 0o644)
	}
}

// shellCall is what a shell's arguments say about the startup files that it will read.
type shellCall struct {
	login, interactive bool
	// command is the index of the argument of -c, or zero.
	command int
}

// parseShellCall reports false for another program, and for a shell with options that it does not know.
func parseShellCall(argv []string, terminal bool) (call shellCall, ok bool) {
	if !slices.Contains([]string{"bash", "sh", "dash", "ash"}, filepath.Base(argv[0])) {
		return call, false
	}
	flags := ""
	i := 1
	for ; i < len(argv) && (strings.HasPrefix(argv[i], "-") || strings.HasPrefix(argv[i], "+")); i++ {
		arg := argv[i]
		if arg == "--" || arg == "-" {
			i++
			break
		}
		if arg == "--login" {
			arg = "-l"
		}
		named := strings.Count(strings.ToLower(arg), "o") // each -o and -O takes a name
		if strings.HasPrefix(arg, "--") || strings.ContainsAny(arg, "prnv") || i+named >= len(argv) {
			return call, false
		}
		if slices.Contains(argv[i+1:i+1+named], "posix") {
			return call, false
		}
		if arg[0] == '-' {
			flags += arg
		}
		i += named
	}
	hasOperand := i < len(argv)
	if strings.Contains(flags, "c") {
		call.command = i
	}
	readsInput := call.command == 0 && (!hasOperand || strings.Contains(flags, "s"))
	call.login = strings.Contains(flags, "l")
	call.interactive = strings.Contains(flags, "i") || terminal && readsInput
	return call, call.command < len(argv)
}

// ownersNames lists the variables that the owner has set and that a shell can set again.
func ownersNames(e *wire.Exec) []string {
	all := map[string]string{}
	maps.Copy(all, e.BaseEnv)
	maps.Copy(all, e.Env)
	maps.DeleteFunc(all, func(name, value string) bool {
		tooLong := len("HEARTH_KEPT_=")+len(name)+len(value) > maxString
		return tooLong || !shellName.MatchString(name) || slices.Contains(shellsOwn, name)
	})
	return slices.Sorted(maps.Keys(all))
}

// keepOwnersEnv returns the arguments with which the shell in program ends its startup by reading script.
// It adds to env what that script needs. Any other command is returned as it is.
func keepOwnersEnv(program string, argv []string, e *wire.Exec, env map[string]string, script string) []string {
	if len(e.BaseEnv)+len(e.Env) == 0 {
		return argv
	}
	call, ok := parseShellCall(argv, e.Terminal != nil)
	if !ok || !call.login && !call.interactive {
		return argv
	}
	names := ownersNames(e)
	_, posix := env["POSIXLY_CORRECT"]
	if len(names) == 0 || posix || !ensureScript(script) {
		return argv
	}
	added := map[string]string{"HEARTH_KEEP": strings.Join(names, " ")}
	for _, name := range names {
		added["HEARTH_KEPT_"+name] = env[name]
	}
	changed := slices.Clone(argv)
	bash := filepath.Base(argv[0]) == "bash" && isBash(program)
	switch {
	case bash && !call.login:
		changed = slices.Insert(changed, 1, "--rcfile", script)
		added["HEARTH_BASHRC"] = "yes"
	case bash && call.interactive: // in POSIX mode it reads $ENV and nothing else
		changed = slices.Insert(changed, 1, "--posix")
		added["ENV"] = script
		added["HEARTH_PROFILES"] = "interactive"
	case bash:
		changed = slices.Insert(changed, 1, "--noprofile")
		added["BASH_ENV"] = script
		added["HEARTH_PROFILES"] = "batch"
	case call.command != 0:
		changed[call.command] = ". " + script + "; " + argv[call.command]
	case call.interactive && env["ENV"] == "":
		added["ENV"] = script
	default:
		return argv
	}
	if len(changed[call.command]) > maxString || len("HEARTH_KEEP=")+len(added["HEARTH_KEEP"]) > maxString {
		return argv
	}
	maps.Copy(env, added)
	return changed
}

// ensureScript looks each time, because a shell that misses the file would read no profile at all.
func ensureScript(file string) bool {
	loginFileMu.Lock()
	defer loginFileMu.Unlock()
	if info, err := os.Stat(file); err == nil && info.Size() == int64(len(loginScript)) {
		return true
	}
	return writeFile(file, loginScript, 0o644) == nil
}

// isBash is false for the link or the short script with which a small image passes another shell off as bash.
func isBash(program string) bool {
	info, err := os.Lstat(program)
	if err == nil && info.Mode().IsRegular() {
		return info.Size() > 64<<10
	}
	target, err := filepath.EvalSymlinks(program)
	return err == nil && strings.HasPrefix(filepath.Base(target), "bash")
}
