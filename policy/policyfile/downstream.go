package policyfile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/saferetry/saferetry/internal/route"
	"github.com/saferetry/saferetry/policy"
)

type downstream struct {
	name     string
	policy   policy.Policy
	limitsOf string
	matches  []match
	lines    lines
}

// match is a route as the file writes it, under its downstream.
type match struct {
	host, method, pathPrefix string
	reads                    bool
	lines                    lines
}

func (d *downstream) blame(err error) error {
	return fmt.Errorf("policy %s: %w", quote(d.name), err)
}

func readDownstreams(section string, node *yaml.Node) ([]*downstream, error) {
	entries, err := entriesOf(section, node)
	if err != nil {
		return nil, err
	}
	downstreams := make([]*downstream, len(entries))
	for i, e := range entries {
		d := &downstream{name: e.name, lines: lines{"": e.line}}
		if err := d.read(e.value); err != nil {
			return nil, d.blame(err)
		}
		downstreams[i] = d
	}
	return downstreams, nil
}

func (d *downstream) read(node *yaml.Node) error {
	if isNull(node) {
		return nil
	}
	if node.Kind != yaml.MappingNode {
		return misshapen("the downstream", node, "fields such as preset: stripe")
	}
	entries, err := entriesOf("", node)
	if err != nil {
		return err
	}
	// The other fields override the preset, wherever it is written.
	if e, found := find(entries, "preset"); found {
		if d.policy, err = preset(e.name, e.value); err != nil {
			return err
		}
	}
	known := append([]setting{
		{name: "preset", set: alreadyRead},
		{name: "routes", set: into(&d.matches, listOf(readMatch, "a list such as [{host: api.example.com}]"))},
		{name: "limitsOf", set: into(&d.limitsOf, downstreamName)},
	}, policyFields(&d.policy, d.lines)...)
	if err := d.lines.fill("", entries, known); err != nil {
		return err
	}
	if err := d.policy.Validate(); err != nil {
		return d.lines.place(err)
	}
	if d.limitsOf != "" && len(d.matches) == 0 {
		return at(d.lines["limitsOf"], errors.New("limitsOf has no effect without routes"))
	}
	return cmp.Or(d.checkKeyIsSent(), d.checkHosts())
}

// downstreamName keeps any spaces, as the name of the downstream itself does.
func downstreamName(name string, node *yaml.Node) (string, error) {
	_, err := text(name, node)
	return node.Value, err
}

var presets = map[string]func() policy.Policy{
	"adyen":       policy.Adyen,
	"anthropic":   policy.Anthropic,
	"aws":         policy.AWS,
	"checkoutcom": policy.CheckoutCom,
	"github":      policy.GitHub,
	"ietf":        policy.IETF,
	"mollie":      policy.Mollie,
	"oasis":       policy.OASIS,
	"openai":      policy.OpenAI,
	"paypal":      policy.PayPal,
	"inbox":       policy.Inbox,
	"slack":       policy.Slack,
	"stripe":      policy.Stripe,
}

func preset(name string, node *yaml.Node) (policy.Policy, error) {
	if build, ok := presets[strings.ToLower(word(node))]; ok {
		return build(), nil
	}
	return policy.Policy{}, mismatch(name, node, "one of "+strings.Join(slices.Sorted(maps.Keys(presets)), ", "))
}

// readMatch refuses an empty field, such as a template leaves behind: it would
// give this downstream's promises to every host, method or path.
func readMatch(name string, node *yaml.Node) (match, error) {
	if node.Kind != yaml.MappingNode {
		return match{}, misshapen("an item of "+name, node, "fields such as host: api.example.com")
	}
	m := match{lines: lines{"": node.Line}}
	const want = "a value; leave the field out to match any"
	err := m.lines.read("", node, []setting{
		{name: "host", set: into(&m.host, nonZero(text, want))},
		{name: "method", set: into(&m.method, nonZero(method, want))},
		{name: "pathPrefix", set: into(&m.pathPrefix, nonZero(text, want))},
		{name: "reads", set: into(&m.reads, boolean)},
	})
	return m, err
}

func routesOf(downstreams []*downstream) []policy.Route {
	count := 0
	for _, d := range downstreams {
		count += len(d.matches)
	}
	routes := make([]policy.Route, 0, count)
	for _, d := range downstreams {
		for _, m := range d.matches {
			routes = append(routes, policy.Route{
				Name: d.name, Policy: d.policy, LimitsOf: d.limitsOf,
				Host: m.host, Method: m.method, PathPrefix: m.pathPrefix, Reads: m.reads,
			})
		}
	}
	return routes
}

func checkRoutes(downstreams []*downstream) error {
	err := policy.ValidateRoutes(routesOf(downstreams)...)
	bad, ok := errors.AsType[*route.Error](err)
	if !ok {
		return err
	}
	owner, i := 0, bad.Index
	for ; i >= len(downstreams[owner].matches); owner++ {
		i -= len(downstreams[owner].matches)
	}
	d := downstreams[owner]
	if fieldOf(bad.Err) == "limitsOf" {
		return d.blame(d.lines.place(bad.Err))
	}
	return d.blame(d.matches[i].lines.place(bad.Err))
}
