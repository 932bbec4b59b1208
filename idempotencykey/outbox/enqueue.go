package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/idempotencykey/outbox/internal/table"
	"github.com/saferetry/saferetry/internal/field"
	"github.com/saferetry/saferetry/internal/later"
	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/redact"
)

// ErrTooLarge means that a request is over [Config.MaxBytes].
var ErrTooLarge = errors.New("the request is too large")

const (
	keyHeader    = "Idempotency-Key"
	maxNameBytes = 255
)

// Message is a write to make once a transaction has committed.
type Message struct {
	// Request is stored with its method, URL, header and body, and with what its
	// context says through transport.ForTenant, AsKeyed and Within. It must hold no
	// credentials: [Config.Client] adds those.
	Request *http.Request

	// Key is the idempotency key. By default it is the one in the request's header,
	// or else a random one. A message needs a key of its own in work that may run
	// again: anywhere inside policy.Do, or inside an operation that was given a key.
	//
	// While the outbox keeps a message that was given a key, here or in an
	// Idempotency-Key header, enqueuing the same request under that key adds nothing.
	// One to the same host with another method, URL, body, header or Ref is refused.
	Key string

	// Order is the ordering key. Messages that share one are sent one at a time,
	// in the order of their commits. By default a message waits for no other.
	Order string

	// Ref is yours, to tell what a result is about: the id of an order, say. It is
	// not sent. Like Order, it is text of at most 255 bytes, and River's page shows it.
	Ref string
}

// Enqueue stores a message in tx, and returns its id. It is sent only if tx commits.
// Enqueue reads and closes the request's body. If it refuses the message, it has
// written nothing that would be sent.
//
// It cannot see whether tx commits. So if an operation, a policy.Do or a saga's step
// fails after it has enqueued a message, its outcome is Unknown.
//
// On PostgreSQL, it waits for any other open transaction that has enqueued under
// the same ordering key.
func (o *Outbox[Tx]) Enqueue(ctx context.Context, tx Tx, m Message) (id int64, err error) {
	if id, err = o.enqueue(ctx, tx, m); err != nil {
		return 0, fmt.Errorf("outbox: enqueuing: %w", err)
	}
	operation.WroteElsewhere(ctx)
	operation.WroteElsewhere(m.Request.Context())
	return id, nil
}

func (o *Outbox[Tx]) enqueue(ctx context.Context, tx Tx, m Message) (int64, error) {
	if m.Request == nil {
		return 0, errors.New("the message has no request")
	}
	if m.Request.Body != nil {
		defer m.Request.Body.Close()
	}
	var none Tx
	if any(tx) == any(none) {
		return 0, errors.New("the transaction is nil; inside an inbox's handler, its store must be one that has transactions")
	}
	if err := cmp.Or(checkName("Order", m.Order), checkName("Ref", m.Ref), checkRequest(m.Request)); err != nil {
		return 0, err
	}
	key, err := keyOf(m)
	if err != nil {
		return 0, err
	}
	if operation.ForgetsKey(ctx, key) || operation.ForgetsKey(m.Request.Context(), key) {
		return 0, errors.New("the message belongs to work that may run again, and has no key that would be the same then, so it could be enqueued twice; " +
			"set Message.Key to idempotencykey.Derive of a lasting id, or to policy.KeyOf(ctx) if it is the outermost operation's write")
	}
	if dropsDeclaration(later.DeclaredIn(ctx), later.DeclaredIn(m.Request.Context())) {
		return 0, errors.New("the context says something through transport.ForTenant or AsKeyed that the request's does not, and only the request's is stored; " +
			"build the request with http.NewRequestWithContext, and give Enqueue the same context")
	}
	stored, err := readRequest(m, int64(o.config.MaxBytes))
	if err != nil {
		return 0, err
	}
	if w := stored.asWrite(key); operation.MayHaveMade(ctx, w) || operation.MayHaveMade(m.Request.Context(), w) {
		return 0, errors.New("the context's operation has tried this write itself, and may have applied it or may try it again; " +
			"the relay would take it for a new one, so either send it or enqueue it")
	}

	var identity string
	if key != "" {
		// A downstream knows a key whatever the path, and may replay one write's answer for another.
		identity = idempotencykey.Derive(stored.url.Host, stored.Host, string(stored.Tenant), key)
	}
	r := &table.Row{Ordering: m.Order, Ref: m.Ref, Key: m.Key, Request: stored.encode()}
	// A job that gets no message finds nothing to do.
	if err := o.newJob(ctx, tx, r, stored); err != nil {
		return 0, err
	}
	earlier, err := o.table.Insert(ctx, o.in(tx), r, identity)
	if earlier == nil {
		return r.ID, err
	}
	if part := differenceOf(earlier, r); part != "" {
		return 0, fmt.Errorf("message %d has the same key and host, and another %s; give each write a key of its own with idempotencykey.Derive, and build one write the same way each time", earlier.ID, part)
	}
	return earlier.ID, nil
}

// dropsDeclaration reports whether a request lacks something that its sender's safety rests on.
func dropsDeclaration(sender, request later.Declared) bool {
	return sender.Tenant != "" && request.Tenant == "" || sender.Keyed != nil && !*sender.Keyed && request.Keyed == nil
}

func checkName(name, value string) error {
	switch {
	case len(value) > maxNameBytes:
		return fmt.Errorf("%s is %d bytes long, want at most %d", name, len(value), maxNameBytes)
	case !utf8.ValidString(value) || strings.ContainsRune(value, 0):
		return fmt.Errorf("%s is not text: want UTF-8 without a zero byte", name)
	}
	return nil
}

const addCredentialsLater = "which would be stored; have Config.Client add credentials as it sends"

// checkRequest refuses now what could not be stored, or could never be sent.
func checkRequest(req *http.Request) error {
	u := req.URL
	switch method := cmp.Or(req.Method, http.MethodGet); {
	case !field.IsToken(method):
		return fmt.Errorf("the method %.40q is not valid", method)
	case slices.Contains([]string{http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodConnect, "QUERY"}, method):
		return fmt.Errorf("the method is %s, want one that writes, such as POST", method)
	case u == nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" || u.Opaque != "":
		return errors.New("the request's URL must begin with http:// or https:// and a host")
	case u.User != nil:
		return errors.New("the request's URL has a user's name or password, " + addCredentialsLater)
	case len(req.Trailer) > 0:
		return errors.New("the request has trailers, which cannot be stored; put them in its header")
	}
	for name, values := range req.Header {
		if err := field.HeaderName("a name in the request's header", cmp.Or(name, " ")); err != nil {
			return err
		}
		if len(values) > 0 && holdsCredentials(name) {
			return fmt.Errorf("the request has the header %s, %s", name, addCredentialsLater)
		}
		for _, value := range values {
			if strings.ContainsFunc(value, func(r rune) bool { return r != '\t' && r <= unicode.MaxASCII && unicode.IsControl(r) }) {
				return fmt.Errorf("the header %s holds a control character, such as a line break", name)
			}
		}
	}
	return nil
}

// keyOf returns the key that the user has chosen, or "".
func keyOf(m Message) (string, error) {
	if m.Key != "" {
		if err := idempotencykey.Check(m.Key); err != nil {
			return "", err
		}
	}
	key := m.Key
	for name, values := range m.Request.Header {
		for _, value := range values {
			if value == "" || !strings.EqualFold(name, keyHeader) {
				continue
			}
			parsed, err := idempotencykey.Parse(value)
			if err != nil {
				return "", err
			}
			if key = cmp.Or(key, parsed); key != parsed {
				return "", fmt.Errorf("%w: the message carries different keys, want one", idempotencykey.ErrInvalid)
			}
		}
	}
	return key, nil
}

// readRequest reads no more of the body than limit allows.
func readRequest(m Message, limit int64) (*storedRequest, error) {
	req, declared := m.Request, later.DeclaredIn(m.Request.Context())
	s := &storedRequest{
		Method: req.Method, URL: req.URL.String(), KeyGiven: m.Key != "", Keyed: declared.Keyed,
		Total: declared.Total, Attempt: declared.Attempt, BodyIdle: declared.BodyIdle, Settle: declared.Settle,
		url: req.URL, header: req.Header,
	}
	if req.Host != req.URL.Host {
		s.Host = req.Host
	}
	if declared.Tenant != "" {
		s.Tenant = []byte(declared.Tenant)
	}
	if _, err := url.Parse(s.URL); err != nil || !utf8.ValidString(s.URL+s.Host) {
		return nil, errors.New("the request's URL holds bytes that must be escaped; build its query with url.Values")
	}

	room := limit - int64(len(s.URL)+len(s.Host)+len(s.Tenant))
	for name, values := range req.Header {
		for _, value := range values {
			room -= int64(len(name) + len(value))
		}
	}
	if req.Body != nil && max(req.ContentLength, 0) <= room {
		var err error
		if s.body, err = io.ReadAll(io.LimitReader(req.Body, room+1)); err != nil {
			return nil, fmt.Errorf("reading the request's body: %w", redact.Error(err, req.URL))
		}
	}
	switch size := int64(len(s.body)); {
	case max(req.ContentLength, size) > room:
		return nil, fmt.Errorf("%w: its URL, header and body are over %d bytes; raise Config.MaxBytes, or send a link to the data", ErrTooLarge, limit)
	case req.ContentLength > 0 && size != req.ContentLength:
		return nil, fmt.Errorf("the request's body has %d bytes, and its ContentLength is %d; a body can be read only once", size, req.ContentLength)
	case size == 0 && req.Body != nil && req.Body != http.NoBody:
		return nil, errors.New("the request's body is an empty stream; a body can be read only once, and a request without one has a nil Body")
	}
	return s, nil
}
