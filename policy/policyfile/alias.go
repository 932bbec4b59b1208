package policyfile

import (
	"errors"

	"go.yaml.in/yaml/v3"
)

// Aliases let a small file stand for a huge one, or an endless one. These limits
// bound the work that they can add.
const (
	maxAliased = 4 << 20 // bytes, counting nodeSize for each value beside its text
	nodeSize   = 16
	maxDepth   = 64
)

// expandAliases replaces each alias under root by the node that it names, so
// that no other code meets one.
func expandAliases(root *yaml.Node) error {
	e := expansion{left: maxAliased}
	return e.expand(root, 0)
}

type expansion struct{ left int }

func (e *expansion) expand(node *yaml.Node, depth int) error {
	if depth > maxDepth {
		return at(node.Line, errors.New("values are nested too deeply"))
	}
	for i, child := range node.Content {
		if child.Kind != yaml.AliasNode {
			if err := e.expand(child, depth+1); err != nil {
				return err
			}
			continue
		}
		if err := e.charge(child.Alias, depth+1); err != nil {
			return at(child.Line, err)
		}
		node.Content[i] = child.Alias
	}
	return nil
}

func (e *expansion) charge(node *yaml.Node, depth int) error {
	e.left -= nodeSize + len(node.Value)
	switch {
	case e.left < 0:
		return errors.New("aliases expand too far, want them to add at most 4 MiB")
	case depth > maxDepth:
		return errors.New("an alias contains itself, or aliases are nested too deeply")
	case node.Kind == yaml.AliasNode:
		return e.charge(node.Alias, depth+1)
	}
	for _, child := range node.Content {
		if err := e.charge(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}
