package policyfile

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/saferetry/saferetry/policy"
)

const maxFileSize = 1 << 20

// Load returns the policy of each downstream in the file, by name.
func Load(path string) (map[string]policy.Policy, error) {
	doc, err := readFile(path)
	if err != nil {
		return nil, err
	}
	policies := make(map[string]policy.Policy, len(doc.downstreams))
	for _, d := range doc.downstreams {
		policies[d.name] = d.policy
	}
	return policies, nil
}

// LoadRoutes returns the routes of every downstream in the file, in the file's
// order, each with its downstream's name and policy.
//
// A downstream that does not mention routes is an error, because its calls would
// silently take another policy. Give it "routes: []" if it is used only by name.
func LoadRoutes(path string) ([]policy.Route, error) {
	doc, err := readFile(path)
	if err != nil {
		return nil, err
	}
	for _, d := range doc.downstreams {
		if _, routed := d.lines["routes"]; !routed {
			err := errors.New("routes is missing, want a list such as [{host: api.example.com}], or [] if it is used only by name")
			return nil, inFile(path, d.blame(at(d.lines[""], err)))
		}
	}
	return routesOf(doc.downstreams), nil
}

func readFile(path string) (contents, error) {
	file, err := os.Open(path)
	if err != nil {
		return contents{}, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return contents{}, err
	}
	if len(data) > maxFileSize {
		return contents{}, fmt.Errorf("%s: the file is too large, want at most 1 MiB", path)
	}
	doc, err := parse(data)
	if err != nil {
		return contents{}, inFile(path, blameComment(data, err))
	}
	return doc, nil
}
