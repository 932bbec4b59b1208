package property_test

import (
	"net/http"
	"slices"
	"time"

	"pgregory.net/rapid"

	"github.com/saferetry/saferetry/policy"
)

// scenario is plain data, so that a failure prints all of it.
type scenario struct {
	Downstream downstreamKind
	HTTP2      bool
	Faults     []fault // one for each arrival; the rest succeed
	Dials      []dial  // one for each dial; the rest connect

	Settings settings
	Assembly assembly
	Layers   []layerKind // outermost first
	Base     baseKind

	Method string
	Body   bodyKind
	Key    keySource

	Scope         scope
	Do            []step // if any, the runs of a function under policy.Do
	Loop          loop
	Calls         int
	CancelAfter   time.Duration // 0 is never
	Cancellation  cancellation
	AppliedBefore bool // by the process before this one, under Resume
}

type keySource string

const (
	chainsKey    keySource = "made by the chain"
	headerKey    keySource = "in the header"
	operationKey keySource = "given to the operation"
	freshKeys    keySource = "new on each call, as an SDK's"
)

type scope string

const (
	bare    scope = "bare"
	begun   scope = "Begin"
	resumed scope = "Resume"
)

// loop is how the caller repeats its call.
type loop string

const (
	untilSuccess loop = "until success"
	blindly      loop = "whatever the answer"
	together     loop = "all at once"
)

// step is one run of the function under policy.Do.
type step string

const (
	justCall     step = "call"
	failBefore   step = "fail before the call"
	failAfter    step = "call, then fail and claim that nothing was applied"
	hideFailure  step = "call, and return nil"
	flattenError step = "call, and replace the error"
)

type cancellation string

const (
	byCancel        cancellation = "cancel"
	byDeadline      cancellation = "deadline"
	byClientTimeout cancellation = "Client.Timeout"
)

// settings are the parts of a policy that vary.
type settings struct {
	Keyed, NoKey, Quoted, Final, Refusal503 bool
	MaxAttempts, Tokens, Failures, Slots    int
	Backoff, Total, Hedge                   time.Duration
	PerSecond                               float64
}

const attemptTimeout = time.Second

func (s *scenario) policy() policy.Policy {
	set := s.Settings
	p := policy.Policy{
		Keyed:    set.Keyed,
		Key:      policy.Key{Disabled: set.NoKey, Quoted: set.Quoted, SuccessOnly: s.Downstream == forgetsErrors},
		Retry:    policy.Retries{MaxAttempts: set.MaxAttempts, Backoff: policy.Fixed(set.Backoff), Budget: policy.Budget{Tokens: set.Tokens}},
		Timeout:  policy.Timeouts{Total: set.Total, Attempt: attemptTimeout},
		Breaker:  policy.Breaker{Failures: set.Failures, FailingFor: 1},
		Rate:     policy.Rate{PerSecond: set.PerSecond},
		Bulkhead: policy.Bulkhead{MaxInFlight: set.Slots, MaxQueue: set.Slots},
		Hedge:    policy.Hedge{After: set.Hedge},
	}
	if set.Final {
		p.Answers.Final = policy.Statuses(statusFinal)
	}
	if set.Refusal503 {
		p.Answers.Refusals = policy.Statuses(http.StatusServiceUnavailable)
	}
	return p
}

func (s *scenario) isRead() bool { return s.Method == http.MethodGet }

// overlaps reports whether two attempts of the write can leave at once.
func (s *scenario) overlaps() bool {
	return s.Loop == together || slices.Contains(s.Layers, hedging)
}

// pick draws one of values, and shrinks toward the first.
func pick[T any](t *rapid.T, label string, values ...T) T {
	return rapid.SampledFrom(values).Draw(t, label)
}

// drawScenario keeps to the design's one condition: the policy tells the truth.
func drawScenario(t *rapid.T) *scenario {
	s := &scenario{
		Downstream: pick(t, "downstream", honoursKeys, ignoresKeys, marksNoReplay, forgetsErrors),
		HTTP2:      pick(t, "http2", false, true),
		Faults:     rapid.SliceOfN(rapid.SampledFrom(faults), pick(t, "least faults", 0, 3, 2, 5), 10).Draw(t, "faults"),
		Dials:      rapid.SliceOfN(rapid.SampledFrom([]dial{connects, refused, stalls}), 0, pick(t, "most dials", 0, 0, 2, 4)).Draw(t, "dials"),
		Base:       pick(t, "base", direct, wrapped, signing),
		Method:     pick(t, "method", http.MethodPost, http.MethodPatch, http.MethodPut, http.MethodDelete, "CHARGE", http.MethodGet),
		Body:       pick(t, "body", inMemory, noBody, shortStream, sizedStream, reopened, file, failing, stalling, longStream),
		Key:        pick(t, "key", chainsKey, headerKey, operationKey, freshKeys),
		Calls:      1,
	}
	s.drawSettings(t)
	s.drawLayers(t)
	s.drawCaller(t)
	if s.Downstream == forgetsErrors && s.overlaps() {
		s.Downstream = honoursKeys // such a server's keys cannot protect a duplicate that has already left
	}
	return s
}

func (s *scenario) drawSettings(t *rapid.T) {
	s.Settings = settings{
		Keyed:       s.Downstream != ignoresKeys && pick(t, "keyed", true, true, true, false),
		Quoted:      pick(t, "quoted", false, true),
		Final:       pick(t, "final", false, true),
		Refusal503:  pick(t, "503 is a refusal", false, true),
		MaxAttempts: pick(t, "attempts", 4, 2, 6, 1),
		Tokens:      pick(t, "tokens", 0, 0, 0, 1),
		Failures:    pick(t, "failures", 0, 0, 0, 0, 2, 1),
		Slots:       pick(t, "slots", 0, 0, 1),
		Backoff:     pick(t, "backoff", 0, 100*time.Millisecond, 700*time.Millisecond),
		Total:       pick(t, "total", 0, 0, 2450*time.Millisecond),
		Hedge:       pick(t, "hedge", 0, 300*time.Millisecond),
		PerSecond:   pick(t, "rate", 0, 0, 0, 0, 2, 0.01),
	}
	s.Settings.NoKey = !s.Settings.Keyed && pick(t, "no key", false, false, true)
}

func (s *scenario) drawLayers(t *rapid.T) {
	s.Assembly = pick(t, "assembly", byNew, byChain, byHand)
	own := []layerKind{retry} // byNew takes it as the line between call layers and attempt layers
	if s.Assembly != byNew {
		optional := []layerKind{retry, total, attempt, breaker, rateLimit, bulkhead, hedge, key, whole}
		own = append([]layerKind{retry, key}, rapid.SliceOfN(rapid.SampledFrom(optional), 0, 5).Draw(t, "layers")...)
		own = own[pick(t, "left out", 0, 0, 0, 1, 2):]
	}
	users := rapid.SliceOfN(rapid.SampledFrom(userLayers), 0, 3).Draw(t, "user's layers")
	s.Layers = rapid.Permutation(append(own, users...)).Draw(t, "order")
	if s.Assembly == byHand && (len(users) > 0 || len(s.Layers) == 0) {
		// Without Chain, only a layer between two of ours is within sight.
		ends := []layerKind{total, attempt, breaker, key, retry}
		s.Layers = slices.Concat([]layerKind{pick(t, "top", ends...)}, s.Layers, []layerKind{pick(t, "bottom", ends...)})
	}
}

func (s *scenario) drawCaller(t *rapid.T) {
	s.Scope = pick(t, "scope", bare, begun, begun, resumed)
	if pick(t, "Do", false, false, true) {
		steps := rapid.SampledFrom([]step{justCall, failBefore, failAfter, hideFailure, flattenError})
		s.Do = rapid.SliceOfN(steps, 1, 3).Draw(t, "runs")
	}
	if s.Scope != bare || s.Do != nil {
		s.Loop, s.Calls = pick(t, "loop", untilSuccess, blindly, together), pick(t, "calls", 2, 1, 3)
	}
	s.AppliedBefore = s.Scope == resumed && !s.isRead() && pick(t, "applied before", false, true)
	if pick(t, "impatient", false, false, true) {
		s.Cancellation = pick(t, "cancellation", byCancel, byDeadline, byClientTimeout)
		// Whole tenths of a second race the chain's timers; 1 ns comes at the first wait.
		s.CancelAfter = max(time.Duration(rapid.IntRange(0, 30).Draw(t, "tenths"))*100*time.Millisecond, 1)
	}
}
