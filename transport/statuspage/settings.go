package statuspage

import (
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/saferetry/saferetry/policy"
)

// settingsOf returns the fields of p that are not off, as a policy file spells them.
func settingsOf(p policy.Policy) map[string]string {
	if p.Fallback.Body != "" {
		p.Fallback.Body = "(" + count(len(p.Fallback.Body), "byte") + ")"
	}
	settings := map[string]string{}
	addSettings(settings, "", reflect.ValueOf(p))
	return settings
}

func addSettings(settings map[string]string, section string, fields reflect.Value) {
	for field, value := range fields.Fields() {
		name := section + strings.ToLower(field.Name[:1]) + field.Name[1:]
		if !field.IsExported() || value.IsZero() {
			continue
		}
		_, printable := reflect.TypeAssert[fmt.Stringer](value)
		switch d, isDuration := reflect.TypeAssert[time.Duration](value); {
		case isDuration && d == policy.Forever:
			settings[name] = "forever"
		case value.Kind() == reflect.Struct && !printable:
			addSettings(settings, name+".", value)
		default:
			settings[name] = fmt.Sprint(value)
		}
	}
}
