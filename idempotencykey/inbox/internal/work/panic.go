package work

import (
	"errors"
	"fmt"
	"net/http"
	"syscall"
)

// Answerable returns a panic's value in a form that gin's recovery answers. Recovery takes
// some errors for the loss of the client's connection, and sets no status for them. The
// client would then get 200 if middleware that buffers the answer dropped the inbox's status.
func Answerable(cause any) any {
	err, _ := cause.(error)
	if errors.Is(err, http.ErrAbortHandler) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) {
		return fmt.Errorf("inbox: the handler panicked: %s", err.Error())
	}
	return cause
}
