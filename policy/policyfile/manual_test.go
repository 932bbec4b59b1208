package policyfile_test

import (
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/policyfile"
	"github.com/saferetry/saferetry/transport"
)

func manualPage(t *testing.T, name string) string {
	page, err := os.ReadFile("../../docs/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(page), "\r\n", "\n")
}

// A field's row begins with its name, then its default: in code if it has a value, else in words.
func TestTheManualGivesEveryFieldItsDefault(t *testing.T) {
	page, defaults := manualPage(t, "configuration.md"), reflect.ValueOf(policy.Policy{}.WithDefaults())
	eachField(t, func(name string, field reflect.StructField, file func(string) string) {
		row := regexp.MustCompile("(?m)^\\| `" + regexp.QuoteMeta(name) + "` \\| (?:`([^`]*)`)?").FindStringSubmatch(page)
		if row == nil {
			t.Errorf("%s has no row", name)
			return
		}
		var stated policy.Policy
		if row[1] != "" {
			stated = load(t, file(row[1]))["pay"]
		}
		if got, want := reflect.ValueOf(stated).FieldByIndex(field.Index), defaults.FieldByIndex(field.Index); !got.Equal(want) {
			t.Errorf("%s: the manual says %v, but the default is %v", name, got, want)
		}
	})
}

func TestTheManualsFilesMakeATransport(t *testing.T) {
	files := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(manualPage(t, "configuration.md")+manualPage(t, "vendors.md"), -1)
	if len(files) == 0 {
		t.Fatal("found no files")
	}
	for _, file := range files {
		path := write(t, file[1])
		rt, err := transportFrom(path)
		if err != nil {
			t.Fatal(err)
		}
		if err := reload(rt, path); err != nil {
			t.Error(err)
		}
		if reload(rt, write(t, "version: 2")) == nil {
			t.Error("a bad file was applied")
		}
	}
}

func transportFrom(path string) (*transport.Transport, error) {
	routes, err := policyfile.LoadRoutes(path)
	if err != nil {
		return nil, err
	}
	return transport.New(policy.Unkeyed(), transport.WithRoutes(routes...))
}

func reload(rt *transport.Transport, path string) error {
	routes, err := policyfile.LoadRoutes(path)
	if err != nil {
		return err
	}
	return rt.Update(policy.Unkeyed(), routes...)
}
