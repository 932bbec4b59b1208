package peek

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/saferetry/saferetry/internal/keyrecord"
)

// viewWait bounds the wait for the body that a view shows.
const viewWait = time.Second

var errCut = errors.New("the body goes on past the 64 KiB, or the second, that a hook may read, or an inbox has omitted it")

// View returns a copy of resp for a user's hook. Its body shows the start of the
// real one, which is read only if the hook asks, and which stays whole. The
// view of nil is nil.
func View(resp *http.Response) *http.Response {
	if resp == nil {
		return nil
	}
	shown := *resp
	shown.Body = &view{resp: resp}
	if resp.StatusCode == http.StatusSwitchingProtocols {
		shown.Body = http.NoBody // it is the connection
	}
	if Omitted(resp) {
		shown.ContentLength = -1 // a hook may skip a body that is said to be empty
	}
	return &shown
}

type view struct {
	resp  *http.Response
	start *bytes.Reader
	whole bool
	cut   bool // the hook has been given errCut
}

// WasCut reports whether the hook that read the body of a [View] could not read to its end.
func WasCut(body io.Reader) bool {
	v, ok := body.(*view)
	return ok && v.cut
}

// Omitted reports whether resp is a 2xx that an inbox has replayed without its body, which
// may have held an error. It may still have bytes, since an empty body has some in gzip.
// Under any other status, the inbox has gone by that status, so the body has nothing to add.
func Omitted(resp *http.Response) bool {
	return resp.StatusCode/100 == 2 && resp.Header[keyrecord.BodyOmittedHeader] != nil
}

func (v *view) Read(p []byte) (int, error) {
	if v.start == nil {
		start, whole := Ahead(v.resp, viewWait).Start()
		v.start, v.whole = bytes.NewReader(start), whole && !Omitted(v.resp)
	}
	n, err := v.start.Read(p)
	if errors.Is(err, io.EOF) && !v.whole {
		err, v.cut = errCut, true
	}
	return n, err
}

func (v *view) Close() error { return nil }
