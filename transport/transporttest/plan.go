package transporttest

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A Plan says which fault each attempt meets: first those of the script, then
// draws from the mix. Under the zero Plan every attempt succeeds.
type Plan struct {
	// Script holds one fault for each attempt, in order of arrival.
	Script []Fault

	// Mix gives each fault its share, from 0 to 1, of the attempts that follow
	// the script. The rest succeed, so a share of 1 is a lasting outage.
	//
	// A draw depends only on Seed, on the request's method, path, query and
	// body, and on how often that request has come before. So distinct requests
	// meet the same faults under every client, key and order of arrival.
	Mix map[Fault]float64

	// Seed selects the draws from Mix.
	Seed uint64
}

// A fingerprint identifies a request by its method, target and body.
type fingerprint [sha256.Size]byte

func fingerprintOf(method, target string, body []byte) fingerprint {
	return sha256.Sum256(fmt.Appendf(nil, "%q %q %x", method, target, sha256.Sum256(body)))
}

// A dealer hands out the faults of one plan. Its owner serialises its use.
type dealer struct {
	script []Fault
	bands  []band
	seed   uint64
	drawn  map[fingerprint]uint64
}

// A band gives its fault the draws below limit that no earlier band takes.
type band struct {
	fault Fault
	limit float64
}

func newDealer(p Plan) (*dealer, error) {
	// Map order is random, and a seed must mean the same in every run.
	mixed := slices.SortedFunc(maps.Keys(p.Mix), func(a, b Fault) int {
		return strings.Compare(a.String(), b.String())
	})
	for _, f := range slices.Concat(p.Script, mixed) {
		if err := f.check(); err != nil {
			return nil, fmt.Errorf("transporttest: %w", err)
		}
	}
	d := &dealer{script: slices.Clone(p.Script), seed: p.Seed, drawn: map[fingerprint]uint64{}}
	total := 0.0
	for _, f := range mixed {
		share := p.Mix[f]
		if valid := share >= 0 && share <= 1; !valid {
			return nil, fmt.Errorf("transporttest: fault %q: share is %v, want 0 to 1", f, share)
		}
		total += share
		d.bands = append(d.bands, band{f, total})
	}
	const roundingError = 1e-9
	if total > 1+roundingError {
		return nil, fmt.Errorf("transporttest: the shares of the mix add up to %.4g, want at most 1", total)
	}
	return d, nil
}

func (d *dealer) deal(request fingerprint) Fault {
	if len(d.script) > 0 {
		f := d.script[0]
		d.script = d.script[1:]
		return f
	}
	if len(d.bands) == 0 {
		return Succeed
	}
	draw := d.draw(request)
	for _, b := range d.bands {
		if draw < b.limit {
			return b.fault
		}
	}
	return Succeed
}

// draw returns the request's next number in [0, 1).
func (d *dealer) draw(request fingerprint) float64 {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %x %d", d.seed, request[:], d.drawn[request]))
	d.drawn[request]++
	return float64(binary.BigEndian.Uint64(sum[:])>>11) / (1 << 53)
}
