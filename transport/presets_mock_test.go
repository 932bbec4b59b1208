package transport_test

import (
	"cmp"
	"context"
	"io"
	"maps"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// vendorRow is what a vendor's documents say of its keys. It is written apart
// from the preset, and takes the harshest reading where they are silent.
type vendorRow struct {
	header       string // "" if keys are ignored
	maxLength    int
	quoted       bool
	methods      string
	paths        string // the prefix under which keys are honoured
	inFlight     int
	mismatch     int
	marksReplays bool
	storesErrors bool
}

// vendorMove is what the vendor does with one arrival. The zero move applies it and answers 201.
type vendorMove struct {
	status  int
	header  http.Header
	body    string
	applies bool // in spite of an error status
	atEdge  bool // the answer comes before the key is looked at
	lost    bool
	takes   time.Duration
}

type vendorRecord struct {
	request string
	answer  *vendorMove // nil while it runs
}

// vendorMock serves a row over pipes, so that a preset runs unchanged on synctest's clock.
type vendorMock struct {
	row   vendorRow
	conns chan net.Conn
	done  chan struct{}

	mu      sync.Mutex
	moves   []vendorMove
	records map[string]*vendorRecord
	keys    []string // one for each arrival, as it was sent
	applied int
}

func newVendorMock(t *testing.T, row vendorRow, moves ...vendorMove) *vendorMock {
	m := &vendorMock{row: row, moves: moves, conns: make(chan net.Conn), done: make(chan struct{}), records: map[string]*vendorRecord{}}
	server := &http.Server{Handler: m}
	go func() { _ = server.Serve(m) }()
	t.Cleanup(func() {
		time.Sleep(time.Hour) // slow moves finish
		_ = server.Close()
	})
	return m
}

func (m *vendorMock) Addr() net.Addr { return &net.UnixAddr{Name: "pipe"} }
func (m *vendorMock) Close() error   { close(m.done); return nil }

func (m *vendorMock) Accept() (net.Conn, error) {
	select {
	case conn := <-m.conns:
		return conn, nil
	case <-m.done:
		return nil, net.ErrClosed
	}
}

func (m *vendorMock) client(p policy.Policy, options ...transport.Option) *http.Client {
	base := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		m.conns <- far
		return near, nil
	}}
	return &http.Client{Transport: transport.MustNew(p, append(options, transport.WithBase(base))...)}
}

func (m *vendorMock) ledger() (keys []string, applied int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.keys, m.applied
}

func (m *vendorMock) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	answer := m.play(r, r.URL.Path+" "+string(body))
	if answer.lost {
		panic(http.ErrAbortHandler)
	}
	maps.Copy(w.Header(), answer.header)
	w.WriteHeader(answer.status)
	_, _ = io.WriteString(w, answer.body)
}

func (m *vendorMock) play(r *http.Request, request string) vendorMove {
	m.mu.Lock()
	defer m.mu.Unlock()
	var move vendorMove
	if len(m.keys) < len(m.moves) {
		move = m.moves[len(m.keys)]
	}
	move.status = cmp.Or(move.status, http.StatusCreated)
	key := r.Header.Get(cmp.Or(m.row.header, "Idempotency-Key"))
	m.keys = append(m.keys, key)
	if move.atEdge {
		return move
	}
	if key == "" || m.row.header == "" || !strings.Contains(m.row.methods, r.Method) || !strings.HasPrefix(r.URL.Path, m.row.paths) {
		m.run(r, move)
		return move
	}

	switch seen := m.records[key]; {
	case len(key) > cmp.Or(m.row.maxLength, 255) || m.row.quoted && !strings.HasPrefix(key, `"`):
		return vendorMove{status: http.StatusBadRequest}
	case seen == nil:
	case seen.request != request:
		return vendorMove{status: m.row.mismatch}
	case seen.answer == nil:
		return vendorMove{status: m.row.inFlight}
	default:
		replay := *seen.answer
		replay.lost, replay.header = move.lost, http.Header{}
		maps.Copy(replay.header, seen.answer.header)
		if m.row.marksReplays {
			replay.header.Set("Idempotent-Replayed", "true")
		}
		return replay
	}

	record := &vendorRecord{request: request}
	m.records[key] = record
	m.run(r, move)
	record.answer = &move
	if move.status >= 400 && !m.row.storesErrors {
		delete(m.records, key)
	}
	return move
}

func (m *vendorMock) run(r *http.Request, move vendorMove) {
	m.mu.Unlock()
	time.Sleep(move.takes)
	m.mu.Lock()
	if r.Method != http.MethodGet && (move.status < 400 || move.applies) {
		m.applied++
	}
}

// vendorCall sends "METHOD /path", and returns its report and the body that the caller reads.
func vendorCall(ctx context.Context, t *testing.T, client *http.Client, request, body string) (policy.Report, string) {
	t.Helper()
	method, path, _ := strings.Cut(request, " ")
	req, err := http.NewRequestWithContext(ctx, method, "http://vendor.test"+path, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	resp, err := client.Do(req)
	rep := transport.ReportOf(resp, err)
	if err != nil {
		return rep, ""
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	if err != nil {
		t.Fatal(err)
	}
	return rep, string(answer)
}

// vendorSays is an answer with headers, given as names and values in turn.
func vendorSays(status int, pairs ...string) vendorMove {
	move := vendorMove{status: status, header: http.Header{}}
	for i := 0; i < len(pairs); i += 2 {
		move.header.Set(pairs[i], pairs[i+1])
	}
	return move
}

func (v vendorMove) afterApplying() vendorMove { v.applies = true; return v }
func (v vendorMove) fromTheEdge() vendorMove   { v.atEdge = true; return v }
func (v vendorMove) unheard() vendorMove       { v.lost = true; return v }
