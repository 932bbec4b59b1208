package policyfile

import "go.yaml.in/yaml/v3"

// verbatim reads text as it is written, with any space around it. A body such as []
// needs quotes, or YAML reads it as a list.
func verbatim(name string, node *yaml.Node) (string, error) {
	if node.Kind != yaml.ScalarNode || isNull(node) {
		return "", mismatch(name, node, `text in quotes, such as '{"items": []}'`)
	}
	return node.Value, nil
}
