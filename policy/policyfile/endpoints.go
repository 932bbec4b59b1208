package policyfile

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/saferetry/saferetry/internal/route"
	"github.com/saferetry/saferetry/policy"
)

// LoadEndpoints returns the endpoints of each host in the file's endpoints
// section, for the transport's UpdateEndpoints. Without that section it returns none.
func LoadEndpoints(path string) (map[string][]policy.Endpoint, error) {
	doc, err := readFile(path)
	return doc.endpoints, err
}

// listed is an endpoint as the file writes it.
type listed struct {
	policy.Endpoint
	lines lines
}

func readEndpoints(section string, node *yaml.Node) (map[string][]policy.Endpoint, error) {
	entries, err := entriesOf(section, node)
	if err != nil {
		return nil, err
	}
	byHost, seen := make(map[string][]policy.Endpoint, len(entries)), map[route.Address]int{}
	for _, e := range entries {
		address, err := route.OneHost(e.name)
		if err != nil {
			return nil, at(e.line, fmt.Errorf("%s: %w", section, err))
		}
		if first := seen[address]; first > 0 {
			return nil, at(e.line, fmt.Errorf("%s is repeated, and was first set on line %d", quote(join(section, e.name)), first))
		}
		seen[address] = e.line
		if byHost[e.name], err = endpointsOf(section, e); err != nil {
			return nil, err
		}
	}
	return byHost, nil
}

func endpointsOf(section string, host entry) ([]policy.Endpoint, error) {
	items, err := listOf(readEndpoint, "a list such as [{host: eu1.example.com, keyStore: eu}]")(join(section, host.name), host.value)
	if err != nil {
		return nil, err
	}
	endpoints := make([]policy.Endpoint, len(items))
	for i, item := range items {
		endpoints[i] = item.Endpoint
	}
	err = policy.ValidateEndpoints(host.name, endpoints...)
	if bad, ok := errors.AsType[*route.EndpointError](err); ok {
		return nil, items[bad.Index].lines.place(err)
	} else if err != nil {
		return nil, at(host.line, err)
	}
	return endpoints, nil
}

func readEndpoint(name string, node *yaml.Node) (listed, error) {
	e := listed{lines: lines{"": node.Line}}
	if node.Kind != yaml.MappingNode {
		return e, misshapen("an item of "+name, node, "fields such as host: eu1.example.com")
	}
	err := e.lines.read("", node, []setting{
		{name: "host", set: into(&e.Host, text)},
		{name: "keyStore", set: into(&e.KeyStore, keyStoreName)},
		{name: "standby", set: into(&e.Standby, boolean)},
		{name: "keepHost", set: into(&e.KeepHost, boolean)},
	})
	return e, err
}

// keyStoreName refuses what a template leaves behind. Every endpoint would have the
// same unexpanded variable, and so seem to know the others' keys.
func keyStoreName(name string, node *yaml.Node) (string, error) {
	if store, err := text(name, node); err == nil && (store == "" || strings.ContainsAny(store, "${}<>%")) {
		return "", mismatch(name, node, "a name such as eu, with no variable; leave the field out for a key store of its own")
	}
	return storeName(name, node)
}

// storeName takes a word for "no" as no name. Otherwise all the hosts that say they share
// no keys would share the store with that name.
func storeName(name string, node *yaml.Node) (string, error) {
	store, err := text(name, node)
	if slices.Contains([]string{"false", "no", "off", "none"}, strings.ToLower(store)) {
		return "", err
	}
	return store, err
}
