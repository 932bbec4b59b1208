package manual_test

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	checkout = os.DirFS("../..")

	goSnippet = regexp.MustCompile("(?ms)^ *```go\n(.*?)^ *```$")
	codeBlock = regexp.MustCompile("(?ms)^ *```.*?^ *```$|`[^`\n]*`")
	link      = regexp.MustCompile(`\]\(([^)#\s]*)(?:#([^)\s]*))?\)`)
	heading   = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInSlug = regexp.MustCompile(`[^\pL\pN _-]`)
)

func TestEachSnippetIsPartOfATest(t *testing.T) {
	var tests []string
	for _, source := range filesEndingIn(t, "_test.go") {
		tests = append(tests, squeeze(source))
	}
	snippets := 0
	for name, page := range filesEndingIn(t, ".md") {
		for _, match := range goSnippet.FindAllStringSubmatch(page, -1) {
			snippets++
			snippet := squeeze(match[1])
			if !slices.ContainsFunc(tests, func(test string) bool { return strings.Contains(test, snippet) }) {
				t.Errorf("%s: no test file holds these lines:\n%s", name, match[1])
			}
		}
	}
	if snippets == 0 {
		t.Error("found no snippets")
	}
}

func TestEachLinkLeadsSomewhere(t *testing.T) {
	pages := filesEndingIn(t, ".md")
	for name, page := range pages {
		for _, match := range link.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
			target, anchor := name, match[2]
			if strings.Contains(match[1], "://") {
				continue
			} else if match[1] != "" {
				target = path.Join(path.Dir(name), match[1])
			}
			if _, err := fs.Stat(checkout, target); err != nil {
				t.Errorf("%s: %v", name, err)
			} else if anchor != "" && !slices.Contains(anchors(pages[target]), anchor) {
				t.Errorf("%s: %s has no heading #%s", name, target, anchor)
			}
		}
	}
}

func anchors(page string) (all []string) {
	for _, match := range heading.FindAllStringSubmatch(page, -1) {
		all = append(all, strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return all
}

// squeeze drops blank lines and the spacing that gofmt may change.
func squeeze(code string) string {
	var lines strings.Builder
	for line := range strings.Lines(code) {
		if words := strings.Fields(line); len(words) > 0 {
			lines.WriteString("\n" + strings.Join(words, " "))
		}
	}
	return lines.String() + "\n"
}

func filesEndingIn(t *testing.T, suffix string) map[string]string {
	t.Helper()
	files := map[string]string{}
	err := fs.WalkDir(checkout, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case strings.HasSuffix(name, suffix):
			text, err := fs.ReadFile(checkout, name)
			files[name] = strings.ReplaceAll(string(text), "\r\n", "\n")
			return err
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}
