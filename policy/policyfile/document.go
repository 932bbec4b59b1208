package policyfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"go.yaml.in/yaml/v3"
)

const version = 1

// parse returns the downstreams of a file, checked alone and against each other.
func parse(data []byte) ([]*downstream, error) {
	root, err := onlyDocument(data)
	if err != nil {
		return nil, err
	}
	if err := expandAliases(root); err != nil {
		return nil, err
	}
	entries, err := entriesOf("", root)
	if err != nil {
		return nil, err
	}
	// A newer file may have fields that we do not know, so its version goes first.
	if err := checkVersion(root, entries); err != nil {
		return nil, err
	}

	var downstreams []*downstream
	where := lines{"": root.Line}
	err = where.fill("", entries, []setting{
		{name: "version", set: alreadyRead},
		{name: "downstreams", set: into(&downstreams, readDownstreams)},
	})
	if err != nil {
		return nil, err
	}
	if len(downstreams) == 0 {
		return nil, at(max(where["downstreams"], root.Line), errors.New("downstreams is missing or empty, want at least one"))
	}
	return downstreams, checkRoutes(downstreams)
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
