package archive

import (
	"fmt"
	"path"
	"strings"

	"github.com/moby/patternmatcher"
)

// Filter says which names to leave out. It remembers which patterns the folders above the last name have matched,
// so in a walk a name costs one match for each pattern however deep it is. A nil Filter leaves nothing out.
type Filter struct {
	// Each pattern has a matcher of its own: a shared one forgets the matches that did not change its verdict.
	rules []rule
	// hasExceptions is set if something below an ignored folder may yet be wanted.
	hasExceptions bool
	// above has the last name and its folders, from the top down.
	above []judged
}

type rule struct {
	matcher   *patternmatcher.PatternMatcher
	exception bool
}

// judged is a name, and what each rule has made of it.
type judged struct {
	name    string
	matches []patternmatcher.MatchInfo
}

// Dockerignore takes the patterns of a .dockerignore, which all start at the top.
func Dockerignore(patterns []string) (*Filter, error) {
	all, err := patternmatcher.New(patterns)
	if err != nil {
		return nil, err
	}
	f := &Filter{hasExceptions: all.Exclusions()}
	for _, p := range all.Patterns() {
		r := rule{exception: p.Exclusion()}
		text := p.String()
		if strings.HasPrefix(text, "!") { // what followed an exception's mark is literal
			text = "[!]" + text[1:]
		}
		r.matcher, err = patternmatcher.New([]string{text})
		if err != nil {
			return nil, err
		}
		f.rules = append(f.rules, r)
	}
	f.above = []judged{{".", make([]patternmatcher.MatchInfo, len(f.rules))}}
	return f, nil
}

// Excluding is Dockerignore, except that a pattern with no slash before its end matches at any depth, as in git.
func Excluding(patterns []string) (*Filter, error) {
	var anchored []string
	for _, pattern := range patterns {
		text := strings.TrimPrefix(pattern, "!")
		mark := pattern[:len(pattern)-len(text)]
		text = strings.TrimRight(text, "/")
		if _, err := path.Match(text, ""); err != nil || text == "" {
			return nil, fmt.Errorf("%.200q is not a pattern", pattern)
		}
		if !strings.Contains(text, "/") {
			text = "**/" + text
		}
		anchored = append(anchored, mark+strings.TrimPrefix(text, "/"))
	}
	return Dockerignore(anchored)
}

// Ignores takes a clean, relative name with slashes. The last pattern that matches it, or a folder above it, decides.
func (f *Filter) Ignores(name string) (bool, error) {
	if f == nil || len(f.rules) == 0 || name == "." {
		return false, nil
	}
	depth := strings.Count(name, "/")
	if parent := path.Dir(name); depth >= len(f.above) || f.above[depth].name != parent {
		if _, err := f.Ignores(parent); err != nil {
			return false, err
		}
	}
	matches := make([]patternmatcher.MatchInfo, len(f.rules))
	ignored := false
	for i, r := range f.rules {
		matched, info, err := r.matcher.MatchesUsingParentResults(name, f.above[depth].matches[i])
		if err != nil {
			return false, err
		}
		matches[i] = info
		if matched {
			ignored = !r.exception
		}
	}
	f.above = append(f.above[:depth+1], judged{name, matches})
	return ignored, nil
}
