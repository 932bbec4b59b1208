package transport

// step is a layer as this package sees it. It passes the call's state down, and
// the attempt's verdict up. To send x through a step and all those below it:
//
//	r := next.enter(x).roundTrip(x)
//
// These are two calls so that a step which needs nothing from the result is off
// the stack while the call waits. The collector walks every frame of every waiting
// call, which with many callers costs more than the steps themselves.
type step interface {
	// enter returns the handler of x. A step that is off, or only fills in x,
	// returns what the next step's enter does.
	enter(x *exchange) handler
}

// handler is a step that waits for the result. Its receiver is a pointer, as a
// value would put a wrapper's frame on the stack.
type handler interface {
	roundTrip(x *exchange) *result
}

// refused is the handler of an exchange that a step has refused as it entered.
type refused struct{ *result }

func (r refused) roundTrip(*exchange) *result { return r.result }
