package limitheader

import (
	"time"

	"github.com/dunglas/httpsfv"
)

// longestField bounds the memory that parsing a RateLimit field can take.
const longestField = 8 << 10

// structuredQuotas reads the RateLimit field of the IETF's draft. A field that
// is malformed anywhere is ignored whole, as RFC 9651 requires.
func structuredQuotas(lines []string) []Quota {
	size := 0
	for _, line := range lines {
		size += len(line)
	}
	if size == 0 || size > longestField {
		return nil
	}
	if list, err := httpsfv.UnmarshalList(lines); err == nil {
		return listedQuotas(list)
	}

	// Draft 7 wrote one quota as `limit=100, remaining=0, reset=30`.
	members, err := httpsfv.UnmarshalDictionary(lines)
	if err != nil {
		return nil
	}
	member := func(key string) int64 {
		m, _ := members.Get(key)
		item, _ := m.(httpsfv.Item)
		return count(item.Value)
	}
	if q := quota("", member("remaining"), member("reset")); q.Exhausted {
		return []Quota{q}
	}
	return nil
}

// listedQuotas reads items such as `"burst";r=0;t=30`. The newest draft spells
// the same two parameters a and w.
func listedQuotas(list httpsfv.List) (quotas []Quota) {
	for _, member := range list {
		item, _ := member.(httpsfv.Item)
		name, named := item.Value.(string)
		if token, ok := item.Value.(httpsfv.Token); ok {
			name, named = string(token), true
		}
		if !named {
			continue
		}
		parameter := func(older, newer string) int64 {
			value, ok := item.Params.Get(older)
			if !ok {
				value, _ = item.Params.Get(newer)
			}
			return count(value)
		}
		if remaining := parameter("r", "a"); remaining >= 0 {
			quotas = append(quotas, quota(name, remaining, parameter("t", "w")))
		}
	}
	return quotas
}

// count returns a negative number unless value is an integer of 0 or more.
func count(value any) int64 {
	if n, ok := value.(int64); ok {
		return n
	}
	return -1
}

func quota(name string, remaining, seconds int64) Quota {
	if remaining != 0 || seconds < 0 {
		return Quota{Name: name}
	}
	return Quota{Name: name, Exhausted: true, Reset: scale(float64(seconds), time.Second)}
}
