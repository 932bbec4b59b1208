package outbox

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// A message is a stored format. Version 1 has four parts:
//
//	"saferetry outbox 1 ", the CRC-32 of all after this line in hexadecimal, and a newline
//	the fields of a storedRequest as one line of JSON
//	the header as HTTP/1.1 writes it, with the empty line that ends it
//	the body
const (
	formatName    = "saferetry outbox "
	formatVersion = 1
)

var (
	errNewer   = errors.New("upgrade saferetry")
	errDamaged = errors.New("the stored request is damaged")
)

type storedRequest struct {
	Method string `json:"method"`
	URL    string `json:"url"`
	Host   string `json:"host,omitzero"`

	KeyGiven bool `json:"keyGiven,omitzero"` // the key is Message.Key, so the body may hold it

	// These come from the request's context. Durations are in nanoseconds.
	Tenant   []byte        `json:"tenant,omitzero"` // as bytes, since it need not be UTF-8
	Keyed    *bool         `json:"keyed,omitzero"`
	Total    time.Duration `json:"total,omitzero"`
	Attempt  time.Duration `json:"attempt,omitzero"`
	BodyIdle time.Duration `json:"bodyIdle,omitzero"`
	Settle   time.Duration `json:"settle,omitzero"`

	url    *url.URL
	header http.Header
	body   []byte
}

// holdsKey reports whether the user has given the key, and has put it in the body or the query.
// Message.Key also keeps a message from being enqueued twice, so alone it promises nothing.
func (s *storedRequest) holdsKey(key string) bool {
	quoted, _ := json.Marshal(key) // it cannot fail for a string
	spellings := []string{key, string(quoted[1 : len(quoted)-1]), url.QueryEscape(key), url.PathEscape(key)}
	return s.KeyGiven && slices.ContainsFunc(spellings, func(spelling string) bool {
		return bytes.Contains(s.body, []byte(spelling)) || strings.Contains(s.url.RawQuery, spelling)
	})
}

func (s *storedRequest) encode() []byte {
	var rest bytes.Buffer
	fields := json.NewEncoder(&rest)
	fields.SetEscapeHTML(false)
	_ = fields.Encode(s) // neither can fail, in memory and with these types
	_ = s.header.Write(&rest)
	rest.WriteString("\r\n")
	rest.Write(s.body)
	return append(fmt.Appendf(nil, "%s%d %08x\n", formatName, formatVersion, crc32.ChecksumIEEE(rest.Bytes())), rest.Bytes()...)
}

// decodeRequest returns errors that never quote the message.
func decodeRequest(data []byte) (*storedRequest, error) {
	first, rest, _ := bytes.Cut(data, []byte("\n"))
	versioned, named := strings.CutPrefix(string(first), formatName)
	number, sum, _ := strings.Cut(versioned, " ")
	version, err := strconv.Atoi(number)
	switch {
	case named && err == nil && version > formatVersion:
		return nil, fmt.Errorf("the stored request has version %d, and this release reads up to %d; %w", version, formatVersion, errNewer)
	case !named || version != formatVersion || sum != fmt.Sprintf("%08x", crc32.ChecksumIEEE(rest)):
		return nil, errDamaged
	}

	var s storedRequest
	fields, rest, _ := bytes.Cut(rest, []byte("\n"))
	if json.Unmarshal(fields, &s) != nil {
		return nil, errDamaged
	}
	if s.url, err = url.Parse(s.URL); err != nil {
		return nil, errDamaged
	}
	// The names keep their spelling, which some servers care about.
	for s.header = (http.Header{}); ; {
		line, after, found := bytes.Cut(rest, []byte("\r\n"))
		if !found {
			return nil, errDamaged
		}
		if rest = after; len(line) == 0 {
			s.body = rest
			return &s, nil
		}
		name, value, _ := strings.Cut(string(line), ": ")
		s.header[name] = append(s.header[name], value)
	}
}

// request returns a new copy of the request.
func (s *storedRequest) request(ctx context.Context) *http.Request {
	getBody := func() (io.ReadCloser, error) {
		if len(s.body) == 0 {
			return http.NoBody, nil
		}
		return io.NopCloser(bytes.NewReader(s.body)), nil
	}
	req := &http.Request{
		Method: s.Method, URL: new(*s.url), Host: s.Host, Header: s.header.Clone(), Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		ContentLength: int64(len(s.body)), GetBody: getBody,
	}
	req.Body, _ = getBody()
	return req.WithContext(ctx)
}

// declare says again what the request's context said when it was enqueued.
func (s *storedRequest) declare(ctx context.Context) context.Context {
	if len(s.Tenant) > 0 {
		ctx = transport.ForTenant(ctx, string(s.Tenant))
	}
	if s.Keyed != nil {
		ctx = transport.AsKeyed(ctx, *s.Keyed)
	}
	if timeouts := (policy.Timeouts{Total: s.Total, Attempt: s.Attempt, BodyIdle: s.BodyIdle, Settle: s.Settle}); timeouts != (policy.Timeouts{}) {
		ctx = transport.Within(ctx, timeouts)
	}
	return ctx
}
