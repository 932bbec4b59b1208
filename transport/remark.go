package transport

import (
	"errors"
	"fmt"

	"github.com/saferetry/saferetry/internal/remark"
	"github.com/saferetry/saferetry/transport/internal/deadline"
)

// addRemark adds an explanation to the error text of the call that ends with r.
func (r *result) addRemark(text string) {
	if text == "" {
		return
	}
	var own rare // a copy of the result may share the old one
	if r.rare != nil {
		own = *r.rare
	}
	own.remark = remark.Join(own.remark, text)
	r.rare = &own
}

// explained returns cause, which stands for the error of r, with the remarks on r.
func (r *result) explained(cause error) error {
	if r.rare == nil {
		return cause
	}
	return remark.Add(cause, r.status(), r.rare.remark)
}

// timedOut reports whether one of the chain's own timeouts has ended r.
func (r *result) timedOut() bool {
	_, ours := errors.AsType[*deadline.Error](r.err)
	return ours
}

// attemptCut returns a remark if the attempt timeout has just ended r, or else "".
func (x *exchange) attemptCut(r *result) string {
	if r.local || r.from == nil || r.from.x.attempt == 0 || !r.timedOut() || x.timeLeft() <= 0 {
		return ""
	}
	return fmt.Sprintf("timeout.attempt cuts an attempt after %v; raise it if the downstream needs longer", r.from.x.timeouts().Attempt)
}
