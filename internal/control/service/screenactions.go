package service

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

const (
	maxActions     = 1000
	maxRepeats     = 100
	maxTypedBytes  = 16 << 10
	maxKeyBytes    = 100
	maxWaitSeconds = 30.0
)

// actionFields has the fields that each type of action needs, and those that it may have too.
var actionFields = map[string]struct{ needs, takes []string }{
	"move":   {needs: []string{"x", "y"}},
	"click":  {takes: []string{"x", "y", "button", "count"}},
	"down":   {takes: []string{"x", "y", "button"}},
	"up":     {takes: []string{"x", "y", "button"}},
	"drag":   {needs: []string{"x", "y", "to_x", "to_y"}, takes: []string{"button"}},
	"scroll": {takes: []string{"x", "y", "dx", "dy"}},
	"type":   {takes: []string{"text"}},
	"key":    {needs: []string{"key"}, takes: []string{"count"}},
	"wait":   {needs: []string{"seconds"}},
}

// checkActions leaves the names of keys and the screen's size to the guest.
func checkActions(actions []apitype.ScreenAction) error {
	var typed int
	var waited float64
	for i, action := range actions {
		if err := checkAction(action); err != nil {
			return invalid("actions[%d]: %s", i, fault.From(err).Message)
		}
		typed += len(action.Text)
		waited += action.Seconds
	}
	return cmp.Or(
		checkRange("the number of actions", len(actions), 1, maxActions),
		checkRange("the bytes of all text", typed, 0, maxTypedBytes),
		checkRange("the seconds of all waits", waited, 0, maxWaitSeconds),
	)
}

func checkAction(a apitype.ScreenAction) error {
	fields, ok := actionFields[a.Type]
	if !ok {
		types := strings.Join(slices.Sorted(maps.Keys(actionFields)), ", ")
		return invalid("type is %.40q; it must be one of %s", a.Type, types)
	}
	has := map[string]bool{
		"x": a.X != nil, "y": a.Y != nil, "to_x": a.ToX != nil, "to_y": a.ToY != nil, "dx": a.DX != 0, "dy": a.DY != 0,
		"button": a.Button != "", "count": a.Count != 0, "text": a.Text != "", "key": a.Key != "",
		"seconds": a.Seconds != 0,
	}
	for _, name := range slices.Sorted(maps.Keys(has)) {
		isNeeded := slices.Contains(fields.needs, name)
		if isNeeded && !has[name] {
			return invalid("%s needs %s", a.Type, name)
		}
		if has[name] && !isNeeded && !slices.Contains(fields.takes, name) {
			return invalid("%s takes no %s", a.Type, name)
		}
	}
	if has["x"] != has["y"] {
		return invalid("give both of x and y, or neither")
	}
	return cmp.Or(
		checkChoice("button", a.Button, "left", "middle", "right"),
		checkRange("count", cmp.Or(a.Count, 1), 1, maxRepeats),
		checkRange("dx", a.DX, -maxRepeats, maxRepeats),
		checkRange("dy", a.DY, -maxRepeats, maxRepeats),
		checkRange("seconds", a.Seconds, 0, maxWaitSeconds),
		checkText("key", a.Key, maxKeyBytes),
	)
}
