package policyfile_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/policyfile"
)

// spellings gives, for each type of field, a valid value and a zero.
var spellings = map[reflect.Type]struct {
	value      any
	text, zero string
}{
	reflect.TypeFor[bool]():               {true, "true", "false"},
	reflect.TypeFor[int]():                {77, "77", "0"},
	reflect.TypeFor[float64]():            {0.75, "0.75", "0"},
	reflect.TypeFor[string]():             {"X-Y", "X-Y", "''"},
	reflect.TypeFor[policy.ErrorFormat](): {policy.GraphQLErrors, "GraphQL", "''"},
	reflect.TypeFor[time.Duration]():      {7 * time.Second, "7s", "0s"},
	reflect.TypeFor[policy.StatusSet]():   {policy.Statuses(418), "[418]", "[]"},
	reflect.TypeFor[policy.MethodSet]():   {policy.Methods("PUT"), "[put]", "[]"},
	reflect.TypeFor[policy.Backoff]():     {policy.Fixed(time.Second), "{fixed: 1s}", ""},
}

// eachField visits the leaves of a policy, with a function that writes a file which sets only that one.
func eachField(t *testing.T, visit func(name string, field reflect.StructField, file func(value string) string)) {
	var walk func(parent reflect.StructField, names []string)
	walk = func(parent reflect.StructField, names []string) {
		if _, leaf := spellings[parent.Type]; leaf {
			visit(strings.Join(names, "."), parent, func(value string) string {
				return pay("{" + strings.Join(names, ": {") + ": " + value + strings.Repeat("}", len(names)))
			})
			return
		}
		if parent.Type.Kind() != reflect.Struct || !parent.IsExported() {
			t.Fatalf("%s has the type %v, which no file can spell", strings.Join(names, "."), parent.Type)
		}
		for field := range parent.Type.Fields() {
			field.Index = append(append([]int(nil), parent.Index...), field.Index...)
			walk(field, append(names[:len(names):len(names)], strings.ToLower(field.Name[:1])+field.Name[1:]))
		}
	}
	walk(reflect.StructField{Type: reflect.TypeFor[policy.Policy]()}, nil)
}

func TestEveryPolicyFieldCanBeSet(t *testing.T) {
	eachField(t, func(name string, field reflect.StructField, file func(string) string) {
		var want policy.Policy
		spelling := spellings[field.Type]
		if name == "fallback.status" {
			spelling.value, spelling.text = 203, "203"
		}
		reflect.ValueOf(&want).Elem().FieldByIndex(field.Index).Set(reflect.ValueOf(spelling.value))
		if got := load(t, file(spelling.text))["pay"]; got != want {
			t.Errorf("%s: got %+v, want %+v", name, got, want)
		}
	})
}

func TestAZeroNeverTurnsIntoADefault(t *testing.T) {
	defaults := reflect.ValueOf(policy.Policy{}.WithDefaults())
	eachField(t, func(name string, field reflect.StructField, file func(string) string) {
		zero := spellings[field.Type].zero
		if zero == "" {
			return
		}
		// The defaults of these two are rules, which WithDefaults cannot write down.
		hasDefault := !defaults.FieldByIndex(field.Index).IsZero() || name == "key.methods" || name == "answers.inProgress"
		if _, err := policyfile.Load(write(t, file(zero))); (err != nil) != hasDefault {
			t.Errorf("%s: %s gave %v; has a default: %v", name, zero, err, hasDefault)
		}
	})
}

func TestEveryRouteFieldCanBeSet(t *testing.T) {
	routes, err := policyfile.LoadRoutes(write(t, pay(`routes:
  - {host: "*.a.test", method: POST, pathPrefix: "/{index}/search", reads: true}
keyed: true
limitsOf: mail`)+"  mail: {routes: [{host: b.test}]}"))
	if err != nil {
		t.Fatal(err)
	}
	for field, value := range reflect.ValueOf(routes[0]).Fields() {
		if value.IsZero() {
			t.Errorf("no file sets Route.%s", field.Name)
		}
	}
}

func TestEveryPresetCanBeNamed(t *testing.T) {
	presets := map[string]policy.Policy{
		"Inbox": policy.Inbox(), "IETF": policy.IETF(), "Stripe": policy.Stripe(), "Adyen": policy.Adyen(), "PayPal": policy.PayPal(),
		"Mollie": policy.Mollie(), "CheckoutCom": policy.CheckoutCom(), "GitHub": policy.GitHub(), "OpenAI": policy.OpenAI(),
		"Anthropic": policy.Anthropic(), "AWS": policy.AWS(), "Slack": policy.Slack(), "OASIS": policy.OASIS(),
	}
	source, err := parser.ParseFile(token.NewFileSet(), "../presets.go", nil, 0)
	if err != nil {
		t.Fatal(err)
	}
	for _, declaration := range source.Decls {
		if fn, ok := declaration.(*ast.FuncDecl); ok && fn.Name.IsExported() {
			if got := load(t, pay("preset: "+fn.Name.Name))["pay"]; got != presets[fn.Name.Name] {
				t.Errorf("%s: got %+v", fn.Name.Name, got)
			}
		}
	}
}
