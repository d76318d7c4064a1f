package compose

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/dotenv"

	"github.com/hearth-sandbox/hearth/apitype"
)

// maxExpansion bounds the values that variables stand for, added up. Each line of a .env file can double the last.
const maxExpansion = 4 << 20

// inputs is all that a project may read: what its caller has sent. It notes what else is wanted.
type inputs struct {
	req     apitype.ComposeRequest
	needs   map[string]apitype.ComposeNeed
	dotEnv  map[string]string
	expands int
}

// Archive is a tar of the caller's. It has been uploaded only if it was asked for with Upload set.
type Archive struct {
	Need apitype.ComposeNeed
	apitype.ComposeInput
}

// get reports an input that has not been sent yet as missing.
func (in *inputs) get(need apitype.ComposeNeed) Archive {
	need.Key = strings.TrimSpace(fmt.Sprint(need.Kind, " ", need.Name, " ", need.Dockerfile))
	input, sent := in.req.Inputs[need.Key]
	if !sent {
		in.needs[need.Key] = need
		input.Missing = true
	}
	return Archive{need, input}
}

// pending leaves out the paths while a variable is unknown, since they may be made of it.
func (in *inputs) pending() []apitype.ComposeNeed {
	var variables, paths []apitype.ComposeNeed
	for _, key := range slices.Sorted(maps.Keys(in.needs)) {
		if need := in.needs[key]; need.Kind == apitype.NeedVariable {
			variables = append(variables, need)
		} else {
			paths = append(paths, need)
		}
	}
	if len(variables) > 0 {
		return variables
	}
	return paths
}

var unixLines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func (in *inputs) text(name string) (text string, found bool) {
	name = path.Clean(name)
	text, found = in.req.Texts[name]
	if !found {
		file := in.get(apitype.ComposeNeed{Kind: apitype.NeedText, Name: name})
		text, found = file.Text, !file.Missing
	}
	return unixLines.Replace(strings.TrimPrefix(text, "\ufeff")), found
}

// variable gives the request's own value, or else the caller's, or else that of the .env file.
func (in *inputs) variable(name string) (value string, found bool) {
	value, found = in.req.Env[name]
	if !found {
		own := in.get(apitype.ComposeNeed{Kind: apitype.NeedVariable, Name: name})
		value, found = own.Text, !own.Missing
	}
	if !found {
		value, found = in.dotEnv[name]
	}
	if !in.mayExpand(value) {
		return "", true
	}
	return value, found
}

func (in *inputs) mayExpand(value string) bool {
	in.expands += len(value)
	return in.expands <= maxExpansion
}

// parseEnv adds the variables of a .env file to env.
func (in *inputs) parseEnv(name, text string, env map[string]string) error {
	lookup := func(key string) (string, bool) {
		if !in.mayExpand(env[key]) { // which the parser would take next
			return "", true
		}
		return in.variable(key)
	}
	return dotenv.ParseWithFormat(strings.NewReader(text+"\n"), name, env, lookup, dotenv.DotEnv)
}
