package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/pgxstore"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
	"github.com/saferetry/saferetry/idempotencykey/outbox"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/test/testdb"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestMessageIsSentOnlyIfItsTransactionCommits(t *testing.T) {
	each(t, func(t *testing.T, d testdb.Database) {
		server := transporttest.NewServer(t)
		s := openShop(t, d, config{Client: client(t, policy.Keyed())})
		s.start()

		tx, err := s.db.BeginTx(t.Context(), nil)
		must(t, err)
		_, err = s.Enqueue(t.Context(), tx, ordered(server.URL, "line", "rolled back"))
		must(t, errors.Join(err, tx.Rollback()))

		m := ordered(server.URL+"/a%2Fb?q='1'&r=é", "line", "\x00\xff\r\n\r\nbytes")
		m.Request.Header["X-Many"] = []string{"one", "caf\xe9: two"}
		record := s.ends(s.add(m), outbox.Delivered)

		wantApplied(t, server, "\x00\xff\r\n\r\nbytes")
		got := server.Arrivals()[0]
		if got.Path != "/a%2Fb?q='1'&r=é" || strings.Join(got.Header["X-Many"], "|") != "one|caf\xe9: two" || got.Key == "" || got.Key != record.Key {
			t.Errorf("the server got %+v, and the record is %+v", got, record)
		}
	})
}

// enqueueBehind serves a handler that enqueues in the inbox's transaction, and fails
// the first time. The same request comes three times.
func enqueueBehind[Tx any](t *testing.T, store inbox.Store, box *outbox.Outbox[Tx], txOf func(context.Context) Tx) {
	server, runs := transporttest.NewServer(t), 0
	in, err := inbox.New(store, func(*http.Request) string { return "caller" })
	must(t, err)
	handler := in.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, err := box.Enqueue(r.Context(), txOf(r.Context()), outbox.Message{Request: post(r.Context(), server.URL, "mail"), Order: "line"})
		must(t, err)
		if runs++; runs == 1 {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	for range 3 {
		req := httptest.NewRequest(http.MethodPost, "/orders", strings.NewReader("order"))
		req.Header.Set("Idempotency-Key", "order-1")
		handler.ServeHTTP(httptest.NewRecorder(), req)
	}
	start(t, box)
	eventually(t, "nothing waits", func() bool { counts, err := box.Count(t.Context()); return err == nil && counts.Waiting == 0 })
	wantApplied(t, server, "mail")
}

func TestMessageCommitsWithTheInboxsRecord(t *testing.T) {
	each(t, func(t *testing.T, d testdb.Database) {
		s := openShop(t, d, config{Client: client(t, policy.Keyed())})
		store, err := sqlstore.New(t.Context(), s.db, sqlstore.Dialect(d.Dialect))
		must(t, err)
		enqueueBehind(t, store, s.Outbox, sqlstore.Tx)
	})
	t.Run("pgx", func(t *testing.T) {
		pool, heard := testdb.PostgreSQL(t).Pool(t), 0
		_, err := pool.Exec(t.Context(), "CREATE TABLE results (state TEXT)")
		must(t, err)
		box, err := outbox.NewPgx(t.Context(), pool, outbox.Config[pgx.Tx]{
			Name:   "mail",
			Client: client(t, policy.Keyed()),
			OnResult: func(ctx context.Context, tx pgx.Tx, r outbox.Result) error {
				_, err := tx.Exec(ctx, "INSERT INTO results VALUES ($1)", r.State)
				return err
			},
		})
		must(t, err)
		store, err := pgxstore.New(t.Context(), pool)
		must(t, err)
		enqueueBehind(t, store, box, pgxstore.Tx)
		must(t, pool.QueryRow(t.Context(), "SELECT count(*) FROM results WHERE state = 'delivered'").Scan(&heard))
		if heard != 1 {
			t.Errorf("OnResult stored %d results, want 1", heard)
		}
		_, err = box.Enqueue(t.Context(), pgxstore.Tx(t.Context()), message("http://127.0.0.1", ""))
		wantError(t, err, "the transaction is nil")
	})
}

func TestSameWriteEnqueuedTwiceIsSentOnce(t *testing.T) {
	each(t, func(t *testing.T, d testdb.Database) {
		server := unkeyedServer(t)
		s := openShop(t, d, config{Client: client(t, policy.Unkeyed())})
		keyed := func(path, body string) outbox.Message {
			m := message(server.URL+path, body)
			m.Key, m.Order = "order-17", "line"
			return m
		}
		first := s.add(keyed("/charges", "charge"))
		inHeader := message(server.URL+"/charges", "charge")
		inHeader.Request.Header["idempotency-key"] = []string{`"order-17"`}
		if again, byHeader := s.add(keyed("/charges", "charge")), s.add(inHeader); again != first || byHeader != first {
			t.Errorf("the ids are %d, %d and %d, want one", first, again, byHeader)
		}
		_, err := s.try(keyed("/charges", "another amount"))
		wantError(t, err, "another body")
		for _, path := range []string{"/charges?at=2", "/refunds"} {
			_, err = s.try(keyed(path, "charge"))
			wantError(t, err, "another method, path or query")
		}
		readBefore := keyed("/refunds", "")
		readBefore.Request.Body = io.NopCloser(strings.NewReader(""))
		_, err = s.try(readBefore)
		wantError(t, err, "read only once")

		s.start()
		mails := unkeyedServer(t)
		mail := message(mails.URL+"/mails", "mail")
		mail.Key, mail.Order = "order-17", "line"
		s.ends(s.add(mail), outbox.Delivered)
		wantApplied(t, server, "charge")
		wantApplied(t, mails, "mail")
	})
}

func TestJobThatRunsAgainDoesNotEnqueueItsWriteTwice(t *testing.T) {
	d := sqlite(t)
	server := unkeyedServer(t)
	s := openShop(t, d, config{Client: client(t, policy.Unkeyed())})
	begun, _ := policy.Begin(t.Context(), "job-17")
	resumed, _ := policy.Resume(t.Context(), "job-17")
	for _, ctx := range []context.Context{begun, resumed} {
		_, err := s.try(outbox.Message{Request: post(ctx, server.URL, "charge")})
		wantError(t, err, "set Message.Key")
		s.add(outbox.Message{Request: post(ctx, server.URL, "charge"), Key: policy.KeyOf(ctx)})
	}
	if n := s.count("saferetry_outbox"); n != 1 {
		t.Errorf("%d messages are stored, want 1", n)
	}
}

// endless counts what is read of a body that never ends.
type endless struct {
	read   int
	closed bool
}

func (e *endless) Read(p []byte) (int, error) { e.read += len(p); return len(p), nil }
func (e *endless) Close() error               { e.closed = true; return nil }

func TestRequestPastTheLimitIsRefused(t *testing.T) {
	const url, limit = "http://127.0.0.1/charges", 1000
	s := openShop(t, sqlite(t), config{MaxBytes: limit})
	s.add(message(url, strings.Repeat("x", limit-len(url))))

	stream, announced, header := &endless{}, &endless{}, message(url, "")
	header.Request.Header.Set("X-Large", strings.Repeat("x", limit))
	withBody := func(body io.ReadCloser, length int64) outbox.Message {
		m := message(url, "")
		m.Request.Body, m.Request.ContentLength = body, length
		return m
	}
	for _, m := range []outbox.Message{message(url, strings.Repeat("x", limit-len(url)+1)), header, withBody(stream, -1), withBody(announced, 1<<40)} {
		if _, err := s.try(m); !errors.Is(err, outbox.ErrTooLarge) || !strings.Contains(err.Error(), "over 1000 bytes") {
			t.Errorf("got %v, want ErrTooLarge with the limit", err)
		}
	}
	if stream.read > limit || announced.read > 0 || !stream.closed || !announced.closed || s.count("saferetry_outbox") != 1 {
		t.Errorf("the bodies are left as %+v and %+v, with %d messages stored", stream, announced, s.count("saferetry_outbox"))
	}
}

func TestMessageThatMustNotBeStoredIsRefused(t *testing.T) {
	s := openShop(t, sqlite(t), config{})
	for want, spoil := range map[string]func(*outbox.Message){
		"has no request":            func(m *outbox.Message) { m.Request = nil },
		"the header Authorization":  func(m *outbox.Message) { m.Request.SetBasicAuth("u", "s3cret") },
		"the header x-api-key":      func(m *outbox.Message) { m.Request.Header["x-api-key"] = []string{"s3cret"} },
		"name or password":          func(m *outbox.Message) { *m = message("http://u:s3cret@127.0.0.1/", "") },
		"must begin with http":      func(m *outbox.Message) { *m = message("/charges?s3cret", "") },
		"want one that writes":      func(m *outbox.Message) { m.Request.Method = "" },
		"is not valid":              func(m *outbox.Message) { m.Request.Method = "PO ST" },
		"control character":         func(m *outbox.Message) { m.Request.Header.Set("X-Note", "s3cret\r\nX-More: 1") },
		"want a header's name":      func(m *outbox.Message) { m.Request.Header["X-Token: s3cret"] = []string{""} },
		"must be escaped":           func(m *outbox.Message) { m.Request.URL.RawQuery = "s3cret=\xff" },
		"trailers":                  func(m *outbox.Message) { m.Request.Trailer = http.Header{"X-Sum": nil} },
		"can be read only once":     func(m *outbox.Message) { _, _ = io.ReadAll(m.Request.Body) },
		"different keys":            func(m *outbox.Message) { m.Key = "a"; m.Request.Header.Set("Idempotency-Key", "b") },
		"invalid":                   func(m *outbox.Message) { m.Key = "a\nb" },
		"Order is 256 bytes long":   func(m *outbox.Message) { m.Order = strings.Repeat("x", 256) },
		"Ref is not text: want UTF": func(m *outbox.Message) { m.Ref = "a\x00" },
	} {
		m := message("http://127.0.0.1/charges", "body")
		spoil(&m)
		_, err := s.try(m)
		if wantError(t, err, want); err != nil && strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q holds the secret", err)
		}
	}
	if s.count("saferetry_outbox") != 0 || s.count("river_job") != 0 {
		t.Error("something was stored")
	}
}

func TestWrongSettingIsNamed(t *testing.T) {
	d := sqlite(t)
	db := d.Open(t)
	for want, c := range map[string]config{
		"client has no chain": {Client: http.DefaultClient},
		"Timeout is 30ns":     {Timeout: 30},
		"Workers is -1":       {Workers: -1},
		"MaxBytes is -1":      {MaxBytes: -1},
		"Keep is -1s":         {Keep: -time.Second},
		"wait of Backoff":     {Backoff: policy.Fixed(0)},
	} {
		c.Name = "shop"
		_, err := outbox.NewSQLite(t.Context(), db, c)
		wantError(t, err, want)
	}
	wantError(t, openShop(t, d, config{}).Relay(t.Context()), "needs Config.Client")

	plain, err := sql.Open("sqlite", t.TempDir()+"/plain.db")
	must(t, err)
	defer plain.Close()
	_, err = outbox.NewSQLite(t.Context(), plain, config{})
	wantError(t, err, "no busy timeout")
}

func TestOneConnectionIsEnough(t *testing.T) {
	each(t, func(t *testing.T, d testdb.Database) {
		s, server := &shop{t: t, db: d.Open(t)}, transporttest.NewServer(t)
		s.db.SetMaxOpenConns(1)
		var err error
		s.Outbox, err = constructor(d)(t.Context(), s.db, config{
			Name:   "shop",
			Client: client(t, policy.Keyed()), OnResult: func(context.Context, *sql.Tx, outbox.Result) error { return nil },
		})
		must(t, err)
		s.start()
		s.add(ordered(server.URL, "line", "1"))
		s.ends(s.add(ordered(server.URL, "line", "2")), outbox.Delivered)
		wantApplied(t, server, "1", "2")
	})
}

func TestProcessesMayStartTogetherOnAnEmptyDatabase(t *testing.T) {
	each(t, func(t *testing.T, d testdb.Database) {
		var wg sync.WaitGroup
		for range 6 {
			db := d.Open(t)
			wg.Go(func() {
				if _, err := constructor(d)(t.Context(), db, config{Name: "shop"}); err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
	})
}

func TestAWriteThatWasTriedDirectlyIsEnqueuedOnlyIfItWasNotApplied(t *testing.T) {
	s := openShop(t, sqlite(t), config{})
	for fault, refused := range map[transporttest.Fault]bool{transporttest.ApplyThenDrop: true, transporttest.Succeed: true, transporttest.Refuse(429): false} {
		for _, nested := range []bool{false, true} {
			p := policy.Unkeyed()
			p.Retry.MaxAttempts = 1
			server := unkeyedServer(t, fault)
			ctx, _ := policy.Begin(t.Context(), "")
			direct := ctx
			if nested {
				direct, _ = policy.Begin(ctx, "")
			}
			if resp, err := client(t, p).Do(post(direct, server.URL, "charge")); err == nil {
				must(t, resp.Body.Close())
			}
			_, err := s.try(outbox.Message{Request: post(ctx, server.URL, "charge")})
			if (err != nil) != refused {
				t.Errorf("after %v, nested %t: %v", fault, nested, err)
			}
			s.add(outbox.Message{Request: post(ctx, server.URL, "another charge")})
		}
	}
}

func TestWorkThatMayRunAgainDoesNotBothSendAndEnqueue(t *testing.T) {
	s, server := openShop(t, sqlite(t), config{}), unkeyedServer(t, transporttest.Refuse(429))
	p := policy.Unkeyed()
	p.Retry.MaxAttempts = 1
	ctx, _ := policy.Begin(t.Context(), "job-17")
	resp, err := client(t, p).Do(post(ctx, server.URL, "charge"))
	must(t, err)
	must(t, resp.Body.Close())
	_, err = s.try(outbox.Message{Request: post(ctx, server.URL, "charge"), Key: idempotencykey.Derive("order-9", "pay")})
	wantError(t, err, "either send it or enqueue it")
}

func TestAKeyInAVendorsHeaderDoesNotTellAResentMessageFromItsRedelivery(t *testing.T) {
	s, server := openShop(t, sqlite(t), config{Client: client(t, policy.PayPal())}), unkeyedServer(t, transporttest.Refuse(422))
	charge := func() outbox.Message {
		m := message(server.URL, "charge")
		m.Key = "order-9"
		m.Request.Header.Set("PayPal-Request-Id", m.Key)
		return m
	}
	s.start()
	first := s.ends(s.add(charge()), outbox.Rejected)
	must(t, s.Resend(t.Context(), first.ID, first.Revision, policy.Undecided))
	s.ends(first.ID, outbox.Delivered)
	if again := s.add(charge()); again != first.ID {
		t.Errorf("the redelivery is message %d, want %d", again, first.ID)
	}
}

func TestAFormThatMayHaveBeenAppliedDirectlyIsNotEnqueued(t *testing.T) {
	p := policy.Unkeyed()
	p.Retry.MaxAttempts = 1
	server := unkeyedServer(t, transporttest.ApplyThenDrop)
	s := openShop(t, sqlite(t), config{Client: client(t, p)})
	s.start()
	ctx, _ := policy.Begin(t.Context(), "")
	mail := func(to string) *http.Request {
		var body strings.Builder
		form := multipart.NewWriter(&body)
		must(t, errors.Join(form.WriteField("to", to), form.Close()))
		req := post(ctx, server.URL, body.String())
		req.Header.Set("Content-Type", form.FormDataContentType())
		return req
	}
	if resp, err := client(t, p).Do(mail("alice")); err == nil {
		must(t, resp.Body.Close())
	}
	if id, err := s.try(outbox.Message{Request: mail("alice")}); err == nil {
		s.ends(id, outbox.Delivered)
	}
	s.ends(s.add(outbox.Message{Request: mail("bob")}), outbox.Delivered)
	if got := applied(server); len(got) != 2 {
		t.Errorf("applied %q, want one mail to each", got)
	}
}

// The first instalment is charged at once, and the second is enqueued.
func TestAWriteLikeOneThatHasSucceededIsEnqueuedUnderItsOwnDerivedKey(t *testing.T) {
	server := transporttest.NewServer(t)
	s := openShop(t, sqlite(t), config{Client: client(t, policy.Keyed())})
	s.start()
	job, _ := policy.Resume(t.Context(), "order-9")
	first, _ := policy.Resume(job, idempotencykey.Derive("order-9", "instalment 1"))
	resp, err := client(t, policy.Keyed()).Do(post(first, server.URL, "charge"))
	must(t, err)
	must(t, resp.Body.Close())
	second := outbox.Message{Request: post(job, server.URL, "charge"), Key: idempotencykey.Derive("order-9", "instalment 2")}
	s.ends(s.add(second), outbox.Delivered)
	wantApplied(t, server, "charge", "charge")
}
