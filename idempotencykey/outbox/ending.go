package outbox

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
)

// ending is what came of a try. While OnResult fails, it is a stored format: this
// value as JSON. Its version is that of a message.
type ending struct {
	Version  int             `json:"version"`
	State    State           `json:"state"`
	Response *storedResponse `json:"response,omitzero"`
}

type storedResponse struct {
	Status int         `json:"status"`
	Header http.Header `json:"header,omitzero"`
	Body   []byte      `json:"body,omitzero"`
	Cut    bool        `json:"cut,omitzero"` // the body had more
}

func (e ending) encode() string {
	e.Version = formatVersion
	text, _ := json.Marshal(e) // it cannot fail with these types
	return string(text)
}

func decodeEnding(text string) (e ending, _ error) {
	err := json.Unmarshal([]byte(text), &e)
	switch {
	case e.Version > formatVersion:
		return ending{}, fmt.Errorf("the stored result has version %d, and this release reads up to %d; %w", e.Version, formatVersion, errNewer)
	case err != nil || !slices.Contains([]State{Delivered, Rejected, GivenUp, InDoubt}, e.State):
		return ending{}, errors.New("the stored result is damaged")
	}
	return e, nil
}

// readResponse closes the response, and keeps what OnResult may read of it.
func (o *Outbox[Tx]) readResponse(resp *http.Response) *storedResponse {
	defer resp.Body.Close()
	limit := int64(o.config.MaxBytes)
	if o.config.OnResult == nil {
		_, _ = io.CopyN(io.Discard, resp.Body, limit) // so that the connection can be used again
		return nil
	}
	s := &storedResponse{Status: resp.StatusCode, Header: resp.Header.Clone()}
	// The first call of OnResult gets no more than a later one, which reads what was stored.
	maps.DeleteFunc(s.Header, func(name string, _ []string) bool { return holdsCredentials(name) })
	body, err := io.ReadAll(io.LimitReader(resp.Body, limit+1))
	s.Body, s.Cut = body[:min(int64(len(body)), limit)], err != nil || int64(len(body)) > limit
	return s
}

func (s *storedResponse) response(req *http.Request) *http.Response {
	resp := &http.Response{
		StatusCode: s.Status, Status: strings.TrimSpace(fmt.Sprint(s.Status, " ", http.StatusText(s.Status))),
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Header: s.Header.Clone(), Request: req,
		ContentLength: int64(len(s.Body)), Body: io.NopCloser(bytes.NewReader(s.Body)),
	}
	if s.Cut {
		resp.ContentLength, resp.Body = -1, io.NopCloser(io.MultiReader(resp.Body, cutOff{}))
	}
	return resp
}

type cutOff struct{}

func (cutOff) Read([]byte) (int, error) {
	return 0, fmt.Errorf("outbox: the response was over Config.MaxBytes, or was cut off: %w", io.ErrUnexpectedEOF)
}
