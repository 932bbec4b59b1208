package policyfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"go.yaml.in/yaml/v3"

	"github.com/saferetry/saferetry/policy"
)

const version = 1

type contents struct {
	downstreams []*downstream
	endpoints   map[string][]policy.Endpoint
}

// parse returns the contents of a file, checked alone and against each other.
func parse(data []byte) (doc contents, err error) {
	root, err := onlyDocument(data)
	if err != nil {
		return doc, err
	}
	if err := expandAliases(root); err != nil {
		return doc, err
	}
	entries, err := entriesOf("", root)
	if err != nil {
		return doc, err
	}
	// A newer file may have fields that we do not know, so its version goes first.
	if err := checkVersion(root, entries); err != nil {
		return doc, err
	}

	where := lines{"": root.Line}
	err = where.fill("", entries, []setting{
		{name: "version", set: alreadyRead},
		{name: "downstreams", set: into(&doc.downstreams, readDownstreams)},
		{name: "endpoints", set: into(&doc.endpoints, readEndpoints)},
	})
	if err != nil {
		return doc, err
	}
	if len(doc.downstreams) == 0 {
		return doc, at(max(where["downstreams"], root.Line), errors.New("downstreams is missing or empty, want at least one"))
	}
	return doc, checkRoutes(doc.downstreams)
}

// onlyDocument refuses a second document, which would otherwise go unread.
func onlyDocument(data []byte) (*yaml.Node, error) {
	var root *yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(withoutEscapedSlashes(data)))
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, fmt.Errorf("the file is empty, want version: %d and downstreams", version)
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, explain(err)
		case isNull(document.Content[0]):
		case root != nil:
			return nil, at(document.Line, errors.New("a second document begins here, want all downstreams in one"))
		default:
			root = document.Content[0]
		}
	}
}

func checkVersion(root *yaml.Node, entries []entry) error {
	e, found := find(entries, "version")
	if !found {
		return at(root.Line, fmt.Errorf("version is missing, want version: %d", version))
	}
	written, err := whole("version", e.value)
	switch {
	case err != nil:
		return err
	case written > version:
		return at(e.line, fmt.Errorf("version is %d, newer than the version %d that this program reads; upgrade saferetry", written, version))
	case written != version:
		return mismatch("version", e.value, fmt.Sprint(version))
	}
	return nil
}
