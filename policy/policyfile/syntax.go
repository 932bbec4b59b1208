package policyfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

const saveAsUTF8 = "save the file as UTF-8"

// syntaxHints name the usual causes of the YAML library's least helpful messages.
var syntaxHints = map[string]string{
	"found character that cannot start any token":           "indent with spaces, not tabs, and begin no line or value with ` or @",
	"mapping values are not allowed in this context":        "check this line and those above for indentation, a plain space after each colon, and comments that do not begin with #",
	"did not find expected alphabetic or numeric character": `put a value that begins with * or & in quotes, as in "*.example.com"`,
	"did not find expected ',' or '}'":                      `check the commas and braces, and put a path with a variable in quotes, as in "/orders/{id}"`,
	"found unknown escape character":                        `write / with no backslash before it, and a backslash as \\`,
	"UTF-8 octet":                                           saveAsUTF8,
	"UTF-8 octet sequence":                                  saveAsUTF8,
	"UTF-8 sequence":                                        saveAsUTF8,
	"control characters are not allowed":                    saveAsUTF8,
}

// explain shortens an error of the YAML library, which may quote a name of any
// length, and adds its usual cause.
func explain(err error) error {
	const longest = 120
	message := err.Error()
	if name, ok := strings.CutPrefix(message, "yaml: unknown anchor '"); ok {
		name = strings.TrimSuffix(name, "' referenced")
		return fmt.Errorf("the alias %s names no anchor, want one defined with & further up", quote("*"+name))
	}
	for ending, hint := range syntaxHints {
		if strings.HasSuffix(message, ending) {
			return fmt.Errorf("%w; %s", err, hint)
		}
	}
	if len(message) > longest {
		return errors.New(strings.ToValidUTF8(message[:longest], "") + "…")
	}
	return err
}

var slashUnescaper = strings.NewReplacer(`\\`, `\\`, `\/`, `/`)

// withoutEscapedSlashes removes the one escape of JSON that the YAML library
// lacks. PHP writes every slash that way.
func withoutEscapedSlashes(data []byte) []byte {
	if !bytes.Contains(data, []byte(`\/`)) || !json.Valid(bytes.TrimPrefix(data, []byte("\uFEFF"))) {
		return data
	}
	return []byte(slashUnescaper.Replace(string(data)))
}

// foreignComment matches a line in which // or /* begins a comment: outside
// quotes, not after #, and not as part of a path or a URL.
var foreignComment = regexp.MustCompile(`^\x{FEFF}?(?:(?:[^"'#]|"(?:[^"\\]|\\.)*"|'[^']*')*(?:[^:\s]\s+|[,{\[]|"\s*))?\s*(?://|/\*)`)

// blameComment returns the error for a comment in JavaScript's style if the file
// has one, and otherwise err. YAML reads such a comment as part of a value, so
// its own message speaks of something else.
func blameComment(data []byte, err error) error {
	number := 0
	for line := range bytes.Lines(data) {
		number++
		if bytes.ContainsRune(line, '/') && foreignComment.Match(line) {
			return at(number, errors.New("a comment begins with // or /*, which neither JSON nor YAML allows; remove it, or begin it with #"))
		}
	}
	return err
}
