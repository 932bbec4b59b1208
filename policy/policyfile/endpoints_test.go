package policyfile_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/policyfile"
)

const beforeEndpoints = "version: 1\ndownstreams: {pay: {keyed: true}}\nendpoints:\n"

func TestEndpointsAndAFallbackLoad(t *testing.T) {
	const path = "testdata/v1-endpoints.yaml"
	want := map[string][]policy.Endpoint{
		"pay.example.com": {
			{Host: "eu1.pay.example.com", KeyStore: "eu"},
			{Host: "us1.pay.example.com:8443", KeyStore: "1", Standby: true},
		},
		"rates.example.com:8080": {{Host: "[2001:db8::7]:8080", KeepHost: true}},
	}
	if got, err := policyfile.LoadEndpoints(path); err != nil || !maps.EqualFunc(got, want, slices.Equal) {
		t.Errorf("got %+v, %v", got, err)
	}
	fallback := policy.Fallback{Status: 203, Body: "{\"rates\": []}\n", ContentType: "application/json"}
	if got, err := policyfile.Load(path); err != nil || got["rates"].Fallback != fallback {
		t.Errorf("got %+v, %v", got["rates"].Fallback, err)
	}
	if got, err := policyfile.LoadEndpoints("testdata/v1.yaml"); len(got) != 0 || err != nil {
		t.Errorf("a file without endpoints gave %v, %v", got, err)
	}
}

func TestBadEndpointsGetTheirLine(t *testing.T) {
	for file, want := range map[string]string{
		"  pay.test:\n    - host: a\n    - host: https://b":   `:6: endpoint 2 of "pay.test": host is "https://b"`,
		"  pay.test:\n    - host: a\n    - keyStore: eu":      `:6: endpoint 2 of "pay.test": host is ""`,
		"  pay.test:\n    - host: a\n    - host: A":           `:6: endpoint 2 of "pay.test": host is "A", want a host that is not listed`,
		"  pay.test:\n    - host: a\n      keystore: eu":      `:6: unknown field "keystore"`,
		"  pay.test:\n    - host: a\n      keyStore: ''":      `:6: keyStore is`,
		"  pay.test:\n    - host: a\n      keyStore: $REGION": `:6: keyStore is "$REGION"`,
		"  pay.test: [a, b]":                                  `:4: an item of endpoints.pay.test is`,
		"  pay.test: []":                                      `:4: "pay.test" has 0 endpoints`,
		"  '*.pay.test': [{host: a}]":                         `:4: endpoints: host is "*.pay.test"`,
		"  pay.test: [{host: a}]\n  PAY.test: [{host: b}]":    `:5: "endpoints.PAY.test" is repeated`,
		"  - host: a": `:4: endpoints is`,
		"  pay.test: [{host: a, standby: true, keepHost: 'most likely'}]": `:4: keepHost is`,
	} {
		if _, err := policyfile.Load(write(t, beforeEndpoints+file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", file, err, want)
		}
	}
}

func TestAFallbacksBodyNeedsQuotes(t *testing.T) {
	if _, err := policyfile.Load(write(t, pay("fallback: {body: []}"))); err == nil || !strings.Contains(err.Error(), "want text in quotes") {
		t.Errorf("got %v", err)
	}
}

func TestAWordForNoNamesNoKeyStore(t *testing.T) {
	for word, want := range map[string]string{"false": "", "No": "", "off": "", "none": "", `"false"`: "", "north": "north"} {
		path := write(t, "version: 1\ndownstreams: {pay: {keyed: true, key: {store: "+word+"}}}\n"+
			"endpoints: {pay.test: [{host: a, keyStore: "+word+"}]}\n")
		if got, err := policyfile.Load(path); err != nil || got["pay"].Key.Store != want {
			t.Errorf("store: %s gave %q, %v, want %q", word, got["pay"].Key.Store, err, want)
		}
		if got, err := policyfile.LoadEndpoints(path); err != nil || got["pay.test"][0].KeyStore != want {
			t.Errorf("keyStore: %s gave %+v, %v, want %q", word, got, err, want)
		}
	}
}
